//! What Linux adds to cokern, the same on `cokern-epoll` and on `cokern-uring`.
//!
//! Sockets and pipes here follow the rules of [`cokern::net`]. All but child processes and descriptors
//! also work in a simulation. On any other backend, sockets and pipes fail with
//! [`Error::Unsupported`](cokern::Error::Unsupported).
//!
//! ```
//! let bytes = cokern_epoll::run(|cx| -> cokern::Result<[u8; 5]> {
//!     // Blocking code runs on a helper thread, and only this task waits for it.
//!     let text = cokern_os::unblock(cx, || "hello".to_uppercase())?;
//!     let (reader, writer) = cokern_os::pipe(cx)?;
//!     writer.write_all(text.as_bytes())?;
//!     let mut bytes = [0; 5];
//!     reader.read_exact(&mut bytes)?;
//!     Ok(bytes)
//! })??;
//! assert_eq!(&bytes, b"HELLO");
//! # Ok::<(), cokern::Failure>(())
//! ```

#[doc(hidden)]
pub mod driver;

mod backoff;
pub mod blocking;
mod fd;
pub mod fs;
mod mask;
mod origin;
mod pipe;
pub mod process;
pub mod runtime;
mod signal;
pub mod sync;
mod threads;
pub mod unix;

pub use blocking::{unblock, unblock_scoped};
pub use fd::{FdExt, wait_fd};
pub use pipe::{PipeReader, PipeWriter, pipe};
pub use runtime::Runtime;
pub use signal::{SignalKind, Signals, StopSignal, StopSignals};
