//! TCP and UDP, on whichever backend the kernel has.
//!
//! The types follow `std::net`. They take a [`Cx`](crate::Cx) when they are opened and keep it, so
//! they can move between the tasks of that kernel. Every call takes `&self`: to read in one task
//! and write in another, share the socket through a scope or an `Rc`. Tasks that use it in the same
//! direction are served in the order in which they came.
//!
//! ```
//! use cokern::net::TcpStream;
//!
//! fn ping(cx: &cokern::Cx) -> cokern::Result<bool> {
//!     let stream = TcpStream::connect(cx, "store:6379")?;
//!     stream.write_all(b"PING\r\n")?;
//!     let mut reply = [0; 7];
//!     stream.read_exact(&mut reply)?;
//!     Ok(&reply == b"+PONG\r\n")
//! }
//! ```
//!
//! # Without waiting
//!
//! A [`select!`](crate::select!) waits for [`readable`](crate::select::Case::readable) or
//! [`writable`](crate::select::Case::writable) beside other things. The `try_` calls fail with
//! [`Error::WouldBlock`](crate::Error::WouldBlock) where the plain call would wait, be it for the network
//! or for another task's call in the same direction. They need no task, and ignore cancellation.
//!
//! # Cancellation and timeouts
//!
//! A task that is cancelled, timed out or panicking cannot wait, but its writes succeed if there is
//! room, so that a `BufWriter` is flushed as it is dropped. One that has only timed out can also read
//! what has arrived. So that its loops end, reads fail after 100 such calls, and one write fails after
//! 200. Another 50 then succeed, for the flush.
//!
//! # Errors
//!
//! Besides the network's errors, and those of [any blocking call](crate::Cx#errors-of-blocking-calls):
//!
//! - [`Error::Closed`](crate::Error::Closed) once the socket is closed, also in a call that waits.
//! - [`Error::TimedOut`](crate::Error::TimedOut) after the socket's own read or write timeout.
//! - [`Error::CutShort`](crate::Error::CutShort) in a write, after one that was given up halfway.
//! - [`Error::Unsupported`](crate::Error::Unsupported) if the backend lacks the call, or sockets.

mod address;
mod backend;
mod descriptor;
mod drain;
mod methods;
mod options;
mod partial;
mod readiness;
mod socket;
mod stream;
mod tcp;
mod udp;

pub use address::{Addresses, ToSocketAddrs, lookup_host};
pub use backend::{SocketId, Sockets};
pub use options::{BindOptions, Multicast, Shutdown, SocketOption};
#[doc(hidden)]
pub use partial::PartialMessages;
pub use readiness::Readiness;
pub(crate) use readiness::WakeOrigin;
pub use socket::{Direction, Socket};
#[doc(hidden)]
pub use tcp::until_stopped;
pub use tcp::{TcpListener, TcpStream};
pub use udp::UdpSocket;
