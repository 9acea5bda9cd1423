//! What must happen before the program closes or replaces descriptors.
//!
//! Some descriptors are cokern's: those of its kernels, and the duplicates of parked calls. The
//! program did not open them, so it must find their numbers as if they were free.
//!
//! Any thread or signal handler may call these functions.

#![allow(unsafe_code)]

use core::ffi::c_int;
use core::ops::RangeInclusive;

use cokern_os::driver::{NumberLock, PrivateFd};

use super::held_fd::{first_duplicate_in, move_holds};
use crate::status::Result;
use crate::sys;

/// The lowest of cokern's descriptors in `range`. A close must skip it.
pub fn first_private_in(range: RangeInclusive<c_int>) -> Option<c_int> {
    PrivateFd::first_in(range.clone()).into_iter().chain(first_duplicate_in(range)).min()
}

/// Whether `fd` is one of cokern's descriptors.
pub fn is_private(fd: c_int) -> bool {
    first_private_in(fd..=fd).is_some()
}

/// Whether `fd` is one of cokern's descriptors, and the program has not been given it.
pub fn is_hidden(fd: c_int) -> bool {
    is_private(fd) && !PrivateFd::is_exposed(fd)
}

/// Moves parked calls off the program's descriptors that are about to be `closed`.
pub fn closing(closed: RangeInclusive<c_int>) {
    if *closed.start() >= 0 {
        sys::note_close(closed.clone());
        move_holds(closed, false);
    }
}

/// Runs `replace`, which gives the number `fd` to another file, after [`closing`] it. If it is one of
/// cokern's, that descriptor is renumbered.
///
/// # Errors
/// `EMFILE` if it is a kernel's, and no other number is free.
///
/// # Safety
/// The program has asked for that.
pub unsafe fn replacing<T>(fd: c_int, replace: impl FnOnce() -> T) -> Result<T> {
    // The child of a `vfork` shares the lock, but not the descriptors.
    let lock = (!sys::is_vfork_child()).then(NumberLock::take);
    closing(fd..=fd);
    let Some(lock) = lock else { return Ok(replace()) };
    move_holds(fd..=fd, true);
    // SAFETY: as the caller promises.
    unsafe { PrivateFd::vacate(fd, &lock) }?;
    // Replacing a descriptor of the program's needs no lock, and can block.
    let _lock = lock.reserve(fd);
    Ok(replace())
}
