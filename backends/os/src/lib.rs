//! What an operating system adds to cokern, the same on every backend.
//!
//! [`Runtime`], [`sync`], [`unblock`], [`fs`], signals and [`sockets`] work on every system. Pipes, Unix
//! sockets and child processes are Unix's, and follow the rules of [`cokern::net`]. They need a backend
//! with the system's descriptors, and otherwise fail with
//! [`Error::Unsupported`](cokern::Error::Unsupported). All but child processes and descriptors also
//! work in a simulation.
//!
//! ```
//! let manifest = cokern_polling::run(|cx| {
//!     // Blocking code runs on a helper thread, and only this task waits for it.
//!     let directory = cokern_os::unblock(cx, std::env::current_dir)??;
//!     cokern_os::fs::read_to_string(cx, directory.join("Cargo.toml"))
//! })??;
//! assert!(manifest.contains("[package]"));
//! # Ok::<(), cokern::Failure>(())
//! ```

// The layers, lowest first: a module imports only from the groups listed before its own.
mod file_operation;
mod sys;

#[cfg(unix)]
mod backoff;
mod threads;

pub mod sync;

pub mod blocking;

#[cfg(target_os = "linux")]
#[doc(hidden)]
pub mod driver;
mod sockets;

mod table;

#[doc(hidden)]
pub mod backend;
pub mod fs;
#[cfg(unix)]
mod pipe;
pub mod runtime;
mod signal;
#[cfg(unix)]
pub mod unix;

mod fd;
#[cfg(unix)]
pub mod process;

pub use blocking::{unblock, unblock_scoped};
pub use fd::FdExt;
#[cfg(unix)]
pub use fd::wait_fd;
#[cfg(unix)]
pub use pipe::{PipeReader, PipeWriter, pipe};
pub use runtime::Runtime;
pub use signal::{SignalKind, Signals, StopSignal, StopSignals};
pub use sockets::sockets;
