//! Standard output and standard error in a Rust task.

#![allow(unsafe_code)]

use core::ffi::c_int;

use cokern_ffi::context::Origin;
use cokern_ffi::sys;

use crate::interpose::{hooked_task, only_if};

/// `None` if a write to `fd` must pass through.
///
/// `std` writes descriptors 1 and 2 under a lock that is re-entrant for the thread. If a `println!`
/// parked, one in another task would get the lock too, and panic. A socket parks all the same: that
/// is a connection, whose peer could otherwise stop every task.
pub(crate) fn may_park_writing(fd: c_int) -> Option<()> {
    // SAFETY: the task is not kept.
    let is_rusts = || unsafe { hooked_task() }.is_some_and(|task| task.origin == Origin::Rust);
    only_if(!(sys::is_standard_output(fd) && is_rusts()) || sys::kind(fd) == Ok(libc::S_IFSOCK))
}
