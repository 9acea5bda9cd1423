//! Closing and replacing descriptors, on any thread. cokern's own descriptors are spared, and calls
//! that are parked on the program's keep their files.
//!
//! As in a hook's body, `None` means that the real call is still to be made.

#![allow(unsafe_code)]

use core::ffi::{c_int, c_uint};
use core::ops::RangeInclusive;

use cokern_ffi::io;
use cokern_ffi::status::Errno;
use cokern_ffi::sys::{self, checked};

use crate::interpose::{errno, hooked, only_if, or_errno, set_errno};

fn fail(error: Errno) -> c_int {
    or_errno(Err(error))
}

pub(crate) fn close_one(fd: c_int, real: impl FnOnce() -> c_int) -> Option<c_int> {
    if io::is_private(fd) {
        return Some(fail(Errno(libc::EBADF)));
    }
    io::closing(fd..=fd);
    lingering(fd, real)
}

/// `dup2` and `dup3`.
///
/// # Safety
/// The caller gives up `new`.
pub(crate) unsafe fn replace(
    old: c_int,
    new: c_int,
    real: impl Copy + FnOnce() -> c_int,
) -> Option<c_int> {
    if io::is_hidden(old) {
        return Some(fail(Errno(libc::EBADF)));
    }
    only_if(old != new)?;
    // SAFETY: as the caller promises.
    let replace = || unsafe { io::replacing(new, real) }.unwrap_or_else(fail);
    lingering(new, replace).or_else(|| Some(replace()))
}

/// Makes the `real` call that closes `fd`, if that might linger.
fn lingering(fd: c_int, real: impl FnOnce() -> c_int) -> Option<c_int> {
    only_if(sys::some_socket_lingers())?;
    hooked("close", |call| io::close_lingering(call, fd, || checked(real()))).map(or_errno)
}

/// `close_range`.
///
/// # Safety
/// The caller gives up those descriptors.
pub(crate) unsafe fn close_between(first: c_uint, last: c_uint, flags: c_int) -> Option<c_int> {
    only_if(flags.cast_unsigned() & !libc::CLOSE_RANGE_UNSHARE == 0 && first <= last)?;
    let range = first.try_into().ok()?..=last.try_into().unwrap_or(c_int::MAX);
    io::closing(range.clone());
    io::first_private_in(range.clone())?;
    let close = |first: c_uint, last: c_uint| {
        // SAFETY: as the caller promises. This comes back to the hook, and then passes through.
        checked(unsafe { libc::syscall(libc::SYS_close_range, first, last, flags) })
    };
    // The first call closes nothing. It is for the flags, in case the range has only our descriptors.
    let closed = close(c_uint::MAX, c_uint::MAX).and_then(|_| {
        gaps(range).try_fold(0, |_, gap| close(*gap.start() as c_uint, *gap.end() as c_uint))
    });
    Some(or_errno(closed))
}

/// `closefrom`, which unlike `close_range` works on any version of Linux.
///
/// # Safety
/// As for [`close_between`].
pub(crate) unsafe fn close_from(first: c_int) -> Option<()> {
    unsafe extern "C" {
        fn closefrom(first: c_int);
    }

    io::closing(first..=c_int::MAX);
    io::first_private_in(first..=c_int::MAX)?;
    let saved = errno();
    for (first, last) in gaps(first..=c_int::MAX).map(RangeInclusive::into_inner) {
        // SAFETY: as the caller promises. These come back to the hook, and then pass through.
        unsafe {
            if last == c_int::MAX {
                closefrom(first);
            } else if libc::syscall(libc::SYS_close_range, first, last, 0) != 0 {
                (first..=last).for_each(|fd| _ = libc::syscall(libc::SYS_close, fd));
            }
        }
    }
    set_errno(saved);
    Some(())
}

/// The parts of `range` that lie between cokern's own descriptors.
fn gaps(range: RangeInclusive<c_int>) -> impl Iterator<Item = RangeInclusive<c_int>> {
    let (mut next, last) = (Some(*range.start()), *range.end());
    let gap = move || {
        let first = next?;
        let private = io::first_private_in(first..=last);
        next = private.map(|private| private + 1);
        Some(first..=private.map_or(last, |private| private - 1))
    };
    core::iter::from_fn(gap).filter(|gap| !gap.is_empty())
}
