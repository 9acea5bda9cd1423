//! Unix domain sockets, after `std::os::unix::net`.
//!
//! Their calls fail as [any socket call](cokern::net#errors). One that fails because it is cancelled
//! or times out has had no effect, unless it says otherwise.

mod common;
mod datagram;
mod stream;

pub use datagram::UnixDatagram;
pub use stream::{UnixListener, UnixStream};
