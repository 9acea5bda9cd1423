//! Starting threads, and choosing their processors and signals.

use std::thread::{Builder, JoinHandle};
use std::{io, mem};

use cokern::{Error, Result};
use rustix::process::getpid;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

pub(crate) fn spawn(name: &str, f: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    // The system's own `EAGAIN` would read as "the call would have to wait".
    Builder::new().name(format!("cokern-{name}")).spawn(f).map_err(|_| Error::TooManyThreads)
}

/// The processors that the process may use. They are its first thread's, since others may be pinned.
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

/// A thread that `f` starts inherits the mask, so it never takes a signal that the program has
/// blocked on its own threads in order to wait for it. Faults must still reach their handlers.
#[allow(unsafe_code)]
pub(crate) fn with_signals_blocked<T>(f: impl FnOnce() -> T) -> T {
    // SAFETY: the sets are valid, and all zeros is one.
    unsafe {
        let (mut blocked, mut before) = (mem::zeroed(), mem::zeroed());
        libc::sigfillset(&mut blocked);
        for fault in [libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGSEGV, libc::SIGSYS] {
            libc::sigdelset(&mut blocked, fault);
        }
        libc::pthread_sigmask(libc::SIG_BLOCK, &blocked, &mut before);
        let value = f();
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
        value
    }
}
