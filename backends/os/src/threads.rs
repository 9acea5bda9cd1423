//! Starting threads, choosing their processors, and their clock.

use std::io;
use std::thread::{Builder, JoinHandle};

use cokern::machine::simulated_caller;
use cokern::{Error, Instant, Result};
use rustix::process::getpid;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::driver;

pub(crate) fn spawn(name: &str, f: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    // Linux fails with `EAGAIN`, which would otherwise become `Error::WouldBlock`.
    Builder::new().name(format!("cokern-{name}")).spawn(f).map_err(|_| Error::TooManyThreads)
}

/// The processors that the process may use. It asks about the main thread, since others may be
/// pinned.
pub(crate) fn allowed_processors() -> Result<Vec<usize>> {
    let set = sched_getaffinity(Some(getpid())).map_err(io::Error::from)?;
    Ok((0..CpuSet::MAX_CPU).filter(|&processor| set.is_set(processor)).collect())
}

/// Keeps the calling thread on `processors`, which came from [`allowed_processors`].
pub(crate) fn confine(processors: &[usize]) -> Result<()> {
    let mut set = CpuSet::new();
    processors.iter().for_each(|&processor| set.set(processor));
    Ok(sched_setaffinity(None, &set).map_err(io::Error::from)?)
}

/// Lets the calling thread use all of the process's processors.
pub(crate) fn unpin() -> Result<()> {
    confine(&allowed_processors()?)
}

/// The time for a call that blocks its thread: a simulated host's, or else the system's.
pub(crate) fn now() -> Instant {
    simulated_caller().map_or_else(driver::now, |cx| cx.now())
}
