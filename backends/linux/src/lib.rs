//! What Linux adds to cokern, the same on `cokern-epoll` and on `cokern-uring`.
//!
//! Sockets and pipes here follow the rules of [`cokern::net`], and fail with
//! [`Error::Unsupported`](cokern::Error::Unsupported) on any other backend.

#[doc(hidden)]
pub mod driver;

mod fd;
mod pipe;
pub mod unix;

pub use fd::{FdExt, wait_fd};
pub use pipe::{PipeReader, PipeWriter, pipe};
