//! Work that would block a kernel's thread, run on helper threads while the task parks.
//!
//! A thread is started when work finds none free, up to the [limit](set_thread_limit); past it, work
//! waits its turn. Closures, files and host names have a pool each, so none can starve another. A
//! thread that is not needed for the [idle timeout](set_idle_timeout) ends.

mod close;
mod helpers;
mod resolve;
mod unblock;

pub(crate) use close::close_socket;
pub(crate) use helpers::{Purpose, while_awaiting_tasks};
pub use helpers::{set_idle_timeout, set_thread_limit, threads};
pub(crate) use resolve::resolve;
#[cfg(unix)]
pub(crate) use unblock::may_park;
pub(crate) use unblock::{
    run_detachable, run_interruptible, run_scoped, run_to_end, start_detached,
};
pub use unblock::{unblock, unblock_scoped};
