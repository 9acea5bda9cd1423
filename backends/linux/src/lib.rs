//! What Linux adds to cokern, the same on `cokern-epoll` and on `cokern-uring`.
//!
//! Sockets and pipes here follow the rules of [`cokern::net`], and fail with
//! [`Error::Unsupported`](cokern::Error::Unsupported) on any other backend.

#[doc(hidden)]
pub mod driver;

mod backoff;
pub mod blocking;
mod fd;
pub mod fs;
mod mask;
mod origin;
mod pipe;
pub mod runtime;
mod signal;
pub mod sync;
mod threads;
pub mod unix;

pub use blocking::{unblock, unblock_scoped};
pub use fd::{FdExt, wait_fd};
pub use pipe::{PipeReader, PipeWriter, pipe};
pub use runtime::Runtime;
pub use signal::{StopSignal, StopSignals};
