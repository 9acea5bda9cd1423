//! Which processors a thread runs on.

use std::io;

use cokern::Result;
use rustix::process::getpid;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// The processors that the process may use. They are its first thread's, since others may be pinned.
pub(crate) fn allowed() -> Result<Vec<usize>> {
    let set = sched_getaffinity(Some(getpid())).map_err(io::Error::from)?;
    Ok((0..CpuSet::MAX_CPU).filter(|&processor| set.is_set(processor)).collect())
}

/// Keeps the calling thread on `processors`, which came from [`allowed`].
pub(crate) fn confine(processors: &[usize]) -> Result<()> {
    let mut set = CpuSet::new();
    processors.iter().for_each(|&processor| set.set(processor));
    Ok(sched_setaffinity(None, &set).map_err(io::Error::from)?)
}
