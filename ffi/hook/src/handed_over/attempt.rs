//! Trying a call at once, and else handing it over.

#![allow(unsafe_code)]

use core::ffi::c_int;

use cokern_ffi::io::Backoff;
use cokern_ffi::status::{Errno, Result};

use crate::interpose::{ReturnValue, hooked_on, or_errno};

/// A call on `fd`, which may be negative.
pub(super) struct Blocking {
    pub(super) name: &'static str,
    pub(super) fd: c_int,
    /// It goes on after a handler with `SA_RESTART`.
    pub(super) restarts: bool,
}

impl Blocking {
    pub(super) fn new(name: &'static str) -> Self {
        Self { name, fd: -1, restarts: true }
    }

    /// Calls `attempt`, which does not wait. If that has no result, a helper calls `block`. Both get
    /// the descriptor, or its duplicate if it has been closed meanwhile.
    ///
    /// # Safety
    /// `block` is safe on any thread.
    pub(super) unsafe fn run<T: ReturnValue>(
        self,
        attempt: impl Fn(c_int) -> Result<Option<usize>>,
        block: impl Fn(c_int) -> Result<usize>,
    ) -> Option<T> {
        let result = hooked_on(self.name, self.fd, |call| {
            let mut backoff = Backoff::default();
            call.insist_on_helper();
            call.set_restarts(self.restarts);
            loop {
                if let Some(result) = attempt(call.fd())? {
                    return Ok(result);
                }
                // SAFETY: as the caller promises.
                match unsafe { call.offload_call(|| block(call.fd())) } {
                    // There is no thread to be had, and this very call may be what frees one.
                    Err(Errno(libc::ENOMEM)) => call.park(&mut [], backoff.next(call.cx()))?,
                    result => return result,
                };
            }
        });
        result.map(or_errno)
    }
}

/// The result of an attempt that fails with `code` if it would have to wait.
pub(super) fn unless(code: c_int, result: Result<usize>) -> Result<Option<usize>> {
    if result == Err(Errno(code)) { Ok(None) } else { result.map(Some) }
}
