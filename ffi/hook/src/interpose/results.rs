//! Giving a result as libc gives it.

#![allow(unsafe_code)]

use core::ffi::c_int;

use cokern_ffi::io::Call;
use cokern_ffi::status::{Errno, Result};

use super::caller::hooked_on;

/// [`hooked_on`], with its result as libc gives it.
#[inline]
pub(crate) fn on_descriptor<T: ReturnValue>(
    name: &'static str,
    fd: c_int,
    f: impl FnOnce(&Call<'_>) -> Result<usize>,
) -> Option<T> {
    hooked_on(name, fd, f).map(or_errno)
}

/// An integer type that libc returns, with -1 for a failure.
pub(crate) trait ReturnValue {
    fn new(count: isize) -> Self;
}

impl ReturnValue for isize {
    fn new(count: isize) -> Self {
        count
    }
}

impl ReturnValue for c_int {
    fn new(count: isize) -> Self {
        count as Self
    }
}

/// `result`, or else -1 with `errno` set.
pub(crate) fn or_errno<T: ReturnValue>(result: Result<usize>) -> T {
    T::new(result.map_or_else(
        |Errno(code)| {
            set_errno(code);
            -1
        },
        usize::cast_signed,
    ))
}

pub(crate) fn errno() -> c_int {
    // SAFETY: libc's pointer is valid on this thread.
    unsafe { *libc::__errno_location() }
}

pub(crate) fn set_errno(code: c_int) {
    // SAFETY: as above.
    unsafe { *libc::__errno_location() = code };
}

/// `only_if(condition)?` passes the call through unless `condition` holds.
pub(crate) fn only_if(condition: bool) -> Option<()> {
    condition.then_some(())
}
