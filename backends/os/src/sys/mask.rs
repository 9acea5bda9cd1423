//! Which signals our threads block.

#![allow(unsafe_code)]

use std::{mem, ptr};

use libc::{SIG_BLOCK, SIG_SETMASK, c_int, sigset_t};

/// Calls `pthread_sigmask`, and returns the previous mask.
fn change(how: c_int, set: Option<&sigset_t>) -> sigset_t {
    // SAFETY: the sets are valid, and all zeros is one.
    unsafe {
        let mut before = mem::zeroed();
        libc::pthread_sigmask(how, set.map_or(ptr::null(), ptr::from_ref), &mut before);
        before
    }
}

/// Puts a mask back.
struct Restore(sigset_t);

impl Drop for Restore {
    fn drop(&mut self) {
        change(SIG_SETMASK, Some(&self.0));
    }
}

/// Runs `f` with all signals blocked except faults, which must reach their handlers. A thread that
/// `f` starts inherits that mask, so it cannot take a signal that the program has blocked in order
/// to wait for it.
pub(crate) fn with_signals_blocked<T>(f: impl FnOnce() -> T) -> T {
    // SAFETY: the set is valid, and all zeros is one.
    let blocked = unsafe {
        let mut blocked = mem::zeroed();
        libc::sigfillset(&mut blocked);
        for fault in [libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGSEGV, libc::SIGSYS] {
            libc::sigdelset(&mut blocked, fault);
        }
        blocked
    };
    let _restore = Restore(change(SIG_BLOCK, Some(&blocked)));
    f()
}

/// Wraps `f` to run with the caller's signal mask. A helper's mask blocks nearly everything, so a
/// process that `f` started under it would ignore Ctrl-C.
pub(crate) fn with_callers_signals<T>(f: impl FnOnce() -> T) -> impl FnOnce() -> T {
    let mask = change(SIG_BLOCK, None);
    move || {
        let _restore = Restore(change(SIG_SETMASK, Some(&mask)));
        f()
    }
}
