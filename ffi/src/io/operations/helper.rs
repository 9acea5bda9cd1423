//! Transfers that cannot be told not to block, and so are made on a helper thread.

#![allow(unsafe_code)]

use core::ffi::c_int;
use core::mem::zeroed;
use core::ptr;
use core::time::Duration;

use crate::io::call::{Call, Direction};
use crate::status::Result;

/// Makes the blocking call `real` with the call's descriptor, while only the task waits.
///
/// # Errors
/// Those of `real` and of [`Call::offload_call`].
///
/// # Safety
/// `real` is safe on any thread.
pub unsafe fn on_helper(
    call: &Call<'_>,
    direction: Direction,
    real: impl FnMut(c_int) -> Result<usize>,
) -> Result<usize> {
    call.set_restarts(call.socket_timeout(direction) == Duration::MAX && !call.has_progressed());
    let mut raised_sigpipe = false;
    let transfer = || {
        let result = call.on_file(real);
        raised_sigpipe = take_sigpipe();
        result
    };
    // SAFETY: as the caller promises. `on_file` reads only an atomic.
    let result = unsafe { call.offload_call(transfer) };
    if raised_sigpipe {
        call.task.note_raised(libc::SIGPIPE);
        // SAFETY: takes no pointer.
        unsafe { libc::raise(libc::SIGPIPE) };
    }
    result
}

/// A helper blocks signals, so a `SIGPIPE` stays pending there. The result would not show it: a
/// write that is cut short raises one too.
fn take_sigpipe() -> bool {
    // SAFETY: all zeros is an empty set, and a timeout of zero.
    unsafe {
        let mut set = zeroed();
        libc::sigaddset(&mut set, libc::SIGPIPE);
        libc::sigtimedwait(&set, ptr::null_mut(), &zeroed()) == libc::SIGPIPE
    }
}
