//! Starting a child with no signal blocked or ignored. `exec` resets handlers, but keeps those two.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::{io, mem, ptr};

fn all() -> impl Iterator<Item = c_int> {
    // Calls fail for the numbers that a system lacks.
    1..=cfg_select! {
        target_os = "linux" => libc::SIGRTMAX(),
        // Apple's `sigismember` does not check its argument.
        target_vendor = "apple" => 31,
        _ => 128,
    }
}

/// Whether the calling thread blocks a signal, or the process ignores one. `SIGPIPE` may be ignored,
/// since `std` resets it.
pub(super) fn any_would_be_inherited() -> bool {
    // SAFETY: all zeros is a valid set and a valid action, and the calls only write to those.
    unsafe {
        let (mut mask, mut action) = mem::zeroed::<(libc::sigset_t, libc::sigaction)>();
        libc::pthread_sigmask(libc::SIG_BLOCK, ptr::null(), &mut mask);
        all().any(|signal| {
            libc::sigismember(&mask, signal) == 1
                || signal != libc::SIGPIPE
                    && libc::sigaction(signal, ptr::null(), &mut action) == 0
                    && action.sa_sigaction == libc::SIG_IGN
        })
    }
}

/// Gives each signal its default action, and then unblocks them all. Async-signal-safe.
pub(super) fn reset() -> io::Result<()> {
    // SAFETY: all zeros is the empty set, and the action `SIG_DFL`.
    unsafe {
        let (none, default) = mem::zeroed::<(libc::sigset_t, libc::sigaction)>();
        for signal in all() {
            // It fails for those that cannot be changed, such as `SIGKILL`.
            libc::sigaction(signal, &default, ptr::null_mut());
        }
        match libc::pthread_sigmask(libc::SIG_SETMASK, &none, ptr::null_mut()) {
            0 => Ok(()),
            code => Err(io::Error::from_raw_os_error(code)),
        }
    }
}
