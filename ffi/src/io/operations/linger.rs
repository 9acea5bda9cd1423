//! Closing a socket with `SO_LINGER`, whose last close blocks until its data has been sent.

#![allow(unsafe_code)]

use core::ffi::c_int;
use std::os::fd::BorrowedFd;

use cokern_os::driver::{PrivateFd, duplicate_high};

use crate::io::call::Call;
use crate::sys;

/// Runs `close`, which closes `fd` in some way. If that would linger, a duplicate is open meanwhile,
/// and the task then waits for a helper thread to close the duplicate.
pub fn close_lingering<T>(call: &Call<'_>, fd: c_int, close: impl FnOnce() -> T) -> T {
    // SAFETY: it has just been found open.
    let duplicate = || duplicate_high(unsafe { BorrowedFd::borrow_raw(fd) });
    let last = sys::lingers(fd).then(|| PrivateFd::open(duplicate));
    // Otherwise `SO_LINGER` on one socket would make every close a place where other tasks run.
    call.forbid_yield();
    let closed = close();
    if let Some(Ok(last)) = last {
        // SAFETY: any thread may close it. If no helper does, dropping the closure will.
        let _ = unsafe { call.offload(|| drop(last)) };
    }
    closed
}
