//! The deadlines and results of lock calls.

#![allow(unsafe_code)]

use core::ffi::c_int;

use crate::time::{Deadline, Time};

/// The deadline of a timed call, or the error for an invalid time. `None` if `time` is null or
/// `clock` is unsupported, which is left to the real call.
///
/// # Safety
/// `time` is null or readable.
pub(super) unsafe fn deadline(
    clock: libc::clockid_t,
    time: *const impl Time,
) -> Option<Result<Deadline, c_int>> {
    // SAFETY: as the caller promises.
    let time = unsafe { time.as_ref() }
        .filter(|_| [libc::CLOCK_REALTIME, libc::CLOCK_MONOTONIC].contains(&clock))?;
    Some(Deadline::new(clock, *time).ok_or(libc::EINVAL))
}

pub(super) const FOREVER: Result<Deadline, c_int> = Ok(Deadline::NEVER);

/// Converts a pthread result to `thrd_success`, `thrd_busy`, `thrd_nomem`, `thrd_timedout` or
/// `thrd_error`.
pub(super) fn as_c11(result: c_int) -> c_int {
    match result {
        0 => 0,
        libc::EBUSY => 1,
        libc::ENOMEM => 3,
        libc::ETIMEDOUT => 4,
        _ => 2,
    }
}
