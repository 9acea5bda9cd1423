//! cokern's backend for Linux 6.1 and later, on io_uring.
// Before the rest of the docs, so that their example is left out too.
#![cfg(target_os = "linux")]
//!
//! Receiving, sending and file calls are queued, and one system call submits those of
//! all tasks. Code that runs on `cokern-epoll` runs here unchanged.
//!
//! ```
//! use std::time::Duration;
//!
//! let slept = cokern_uring::run(|cx| cx.sleep(Duration::from_micros(300)))?;
//! assert_eq!(slept, Ok(()));
//! # Ok::<(), cokern::Failure>(())
//! ```

mod engine;
mod key;
mod operation;
mod outer_loop;
mod poller;
mod ring;
mod teardown;

use cokern::{Cx, Failure};
pub use poller::Uring;

/// Runs `main` as a task on this thread, with a stack of 8 MiB, and returns its result. Tasks that
/// are left then are cancelled, and run to their end.
///
/// # Errors
/// As [`Uring::new`]; or if the task cannot be made, `main` panics, or tasks are stuck, before
/// or after its end.
pub fn run<T: 'static>(main: impl FnOnce(&Cx) -> T + 'static) -> Result<T, Failure> {
    cokern_os::backend::run(Uring::new()?, main)
}
