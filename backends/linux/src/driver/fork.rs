//! Noticing a `fork` without a system call.
//!
//! A child shares its parent's epoll instance, ring, timer and sockets. Whatever it did to them it
//! would do to the parent, so there it may only close its own descriptors.

#![allow(unsafe_code)]

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use cokern::{Error, Result};

static FORKS: AtomicU32 = AtomicU32::new(0);

/// The process in which something was made.
#[derive(Clone, Copy, Debug)]
pub struct Origin(u32);

impl Origin {
    /// This process.
    pub fn here() -> Result<Self> {
        extern "C" fn in_child() {
            FORKS.fetch_add(1, Ordering::Relaxed);
        }
        // Not a `Once`, which a fork could copy half run. Registering twice does no harm.
        static REGISTERED: AtomicBool = AtomicBool::new(false);
        if !REGISTERED.load(Ordering::Acquire) {
            // SAFETY: the handler is async-signal-safe.
            match unsafe { libc::pthread_atfork(None, None, Some(in_child)) } {
                0 => REGISTERED.store(true, Ordering::Release),
                code => return Err(Error::from_errno(code)),
            }
        }
        Ok(Self(FORKS.load(Ordering::Relaxed)))
    }

    /// Fails with [`Error::Forked`] in any other process.
    #[inline]
    pub fn check(self) -> Result<()> {
        if self.0 == FORKS.load(Ordering::Relaxed) { Ok(()) } else { Err(Error::Forked) }
    }
}
