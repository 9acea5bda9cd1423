//! Starting threads, their processors, and their clock.

use std::thread::{self, Builder, JoinHandle};

use cokern::machine::simulated_caller;
use cokern::{Error, Instant, Result};

use crate::sys::{self, affinity};

pub(crate) fn spawn(name: &str, f: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    // Unix fails with `EAGAIN`, which would otherwise become `Error::WouldBlock`.
    Builder::new().name(format!("cokern-{name}")).spawn(f).map_err(|_| Error::TooManyThreads)
}

/// Whether two threads of the process can run at once, even if the calling one is pinned.
pub(crate) fn can_run_in_parallel() -> bool {
    match affinity::allowed_processors() {
        Ok(processors) => processors.len() > 1,
        Err(_) => thread::available_parallelism().is_ok_and(|count| count.get() > 1),
    }
}

/// Lets the calling thread use all of the process's processors, where it may have inherited fewer.
pub(crate) fn unpin() -> Result<()> {
    if cfg!(linux_calls) { affinity::confine(&affinity::allowed_processors()?) } else { Ok(()) }
}

/// The time for a call that blocks its thread: a simulated host's, or else the system's.
pub(crate) fn now() -> Instant {
    simulated_caller().map_or_else(sys::now, |cx| cx.now())
}
