//! cokern's backend for Linux, on epoll.
// Before the rest of the docs, so that their example is left out too.
#![cfg(target_os = "linux")]
//!
//! ```
//! use cokern::net::{TcpListener, TcpStream};
//!
//! let greeting = cokern_epoll::run(|cx| -> cokern::Result<[u8; 5]> {
//!     let listener = TcpListener::bind(cx, "127.0.0.1:0")?;
//!     TcpStream::connect(cx, listener.local_addr()?)?.write_all(b"hello")?;
//!     let mut greeting = [0; 5];
//!     listener.accept()?.0.read_exact(&mut greeting)?;
//!     Ok(greeting)
//! })??;
//! assert_eq!(&greeting, b"hello");
//! # Ok::<(), cokern::Failure>(())
//! ```

mod poller;

use cokern::{Cx, Failure};
pub use poller::Epoll;

/// Runs `main` as a task on this thread, with a stack of 8 MiB, and returns its result. Tasks that
/// are left then are cancelled, and run to their end.
///
/// # Errors
/// If the poller or the task cannot be made, `main` panics, or tasks are stuck, before or after
/// its end.
pub fn run<T: 'static>(main: impl FnOnce(&Cx) -> T + 'static) -> Result<T, Failure> {
    cokern_os::backend::run(Epoll::new()?, main)
}
