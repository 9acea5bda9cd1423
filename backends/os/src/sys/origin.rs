//! Noticing that this process is the child of a `fork`.
//!
//! A child has none of its parent's other threads, but shares its epoll instance, ring, timer and
//! sockets. Using those would disturb the parent, so the child may only close its descriptors.

#![allow(unsafe_code)]

#[cfg(unix)]
use std::sync::atomic::AtomicBool;
use std::sync::atomic::{AtomicPtr, AtomicU32, Ordering};
use std::{process, ptr};

use cokern::{Error, Result};

/// Incremented in the child of each `fork`, once [`Origin::here`] has been called.
static FORKS: AtomicU32 = AtomicU32::new(0);

/// Set before the first `fork`, once [`Origin::here`] has been called.
#[cfg(unix)]
static HAS_FORKED: AtomicBool = AtomicBool::new(false);

/// Whether another process may have inherited this one's descriptors.
#[cfg(target_os = "linux")]
#[inline]
pub(crate) fn has_forked() -> bool {
    HAS_FORKED.load(Ordering::Relaxed)
}

#[cfg(unix)]
#[inline]
fn watch_forks() -> Result<()> {
    // Not a `Once`, which a fork could copy half run. Registering twice does no harm.
    static REGISTERED: AtomicBool = AtomicBool::new(false);
    #[cold]
    fn register() -> Result<()> {
        extern "C" fn before() {
            HAS_FORKED.store(true, Ordering::Relaxed);
        }
        extern "C" fn in_child() {
            FORKS.fetch_add(1, Ordering::Relaxed);
        }
        // SAFETY: the handlers are async-signal-safe.
        match unsafe { libc::pthread_atfork(Some(before), None, Some(in_child)) } {
            0 => REGISTERED.store(true, Ordering::Release),
            code => return Err(Error::from_errno(code)),
        }
        Ok(())
    }
    if !REGISTERED.load(Ordering::Acquire) {
        register()?;
    }
    Ok(())
}

/// The process in which something was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Origin {
    forks: u32,
}

impl Origin {
    /// This process.
    #[inline]
    pub fn here() -> Result<Self> {
        #[cfg(unix)]
        watch_forks()?;
        Ok(Self::current())
    }

    /// Fails with [`Error::Forked`] in the child of a `fork`. It takes no system call.
    #[inline]
    pub fn check(self) -> Result<()> {
        if self.forks == FORKS.load(Ordering::Relaxed) { Ok(()) } else { Err(Error::Forked) }
    }

    #[inline]
    fn current() -> Self {
        Self { forks: FORKS.load(Ordering::Relaxed) }
    }
}

/// With the process's id, this also tells apart a child that has not run the `pthread_atfork`
/// handler: after a raw `clone`, or when a signal arrives before `fork` has returned.
type Owner = (Origin, u32);

fn this_process() -> Owner {
    (Origin::current(), process::id())
}

/// A static that is empty again in the child of a `fork`. The parent's value is leaked there.
pub(crate) struct PerProcess<T>(AtomicPtr<(Owner, T)>);

impl<T: Send + Sync> PerProcess<T> {
    pub(crate) const fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()))
    }

    /// This process's value. Async-signal-safe: it makes two atomic loads and calls `getpid`.
    #[cfg(unix)]
    pub(crate) fn get(&self) -> Option<&T> {
        self.load().ok()
    }

    /// Threads that race may each call `init`, but all get the same value. It takes no lock, since
    /// a fork could copy one while it is held.
    pub(crate) fn get_or_init(&self, init: impl Fn() -> T) -> &T {
        loop {
            let stale = match self.load() {
                Ok(value) => return value,
                Err(stale) => stale,
            };
            let new = Box::into_raw(Box::new((this_process(), init())));
            if self.0.compare_exchange(stale, new, Ordering::Release, Ordering::Relaxed).is_err() {
                // SAFETY: it was not published, so no other thread has seen it.
                drop(unsafe { Box::from_raw(new) });
            }
        }
    }

    /// This process's value, or else the pointer to replace.
    fn load(&self) -> Result<&T, *mut (Owner, T)> {
        let stored = self.0.load(Ordering::Acquire);
        // SAFETY: a value that has been published is never freed.
        match unsafe { stored.as_ref() } {
            Some((owner, value)) if *owner == this_process() => Ok(value),
            _ => Err(stored),
        }
    }
}
