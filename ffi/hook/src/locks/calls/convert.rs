//! The deadlines and results of lock calls.

#![allow(unsafe_code)]

use core::ffi::c_int;

use crate::time::{Deadline, Time};

/// The deadline of a call, or the error for an invalid time.
pub(super) type Limit = Result<Deadline, c_int>;

/// `None` if `time` is null or `clock` is unsupported, which is left to the real call.
///
/// # Safety
/// `time` is null or readable.
pub(super) unsafe fn deadline(clock: libc::clockid_t, time: *const impl Time) -> Option<Limit> {
    // SAFETY: as the caller promises.
    let time = unsafe { time.as_ref() }
        .filter(|_| [libc::CLOCK_REALTIME, libc::CLOCK_MONOTONIC].contains(&clock))?;
    Some(Deadline::new(clock, *time).ok_or(libc::EINVAL))
}

pub(super) const FOREVER: Limit = Ok(Deadline::NEVER);

/// pthread's results for `thrd_success`, `thrd_busy`, `thrd_error`, `thrd_nomem` and `thrd_timedout`.
const C11_RESULTS: [c_int; 5] = [0, libc::EBUSY, libc::EINVAL, libc::ENOMEM, libc::ETIMEDOUT];
const THRD_ERROR: usize = 2;

pub(crate) fn as_c11(result: c_int) -> c_int {
    C11_RESULTS.iter().position(|&known| known == result).unwrap_or(THRD_ERROR) as c_int
}

pub(super) fn from_c11(result: c_int) -> c_int {
    C11_RESULTS.get(result as usize).copied().unwrap_or(libc::EINVAL)
}
