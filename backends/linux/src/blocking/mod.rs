//! Work that would block a kernel's thread, run on helper threads while the task parks.
//!
//! A process has one pool of helpers. A thread is started when work finds none free, up to the
//! [limit](set_thread_limit); past it, work waits its turn. A thread that is not needed for the
//! [idle timeout](set_idle_timeout) ends.

mod helpers;
mod resolve;
mod unblock;

pub use helpers::{set_idle_timeout, set_thread_limit, threads};
pub(crate) use resolve::resolve;
pub(crate) use unblock::unblock_as;
#[doc(hidden)]
pub use unblock::unblock_scoped_as;
pub use unblock::{unblock, unblock_scoped};
