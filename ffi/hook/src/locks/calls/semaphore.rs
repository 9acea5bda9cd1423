//! POSIX semaphores.

#![allow(unsafe_code)]

use core::ffi::c_int;

use cokern_ffi::status::Errno;
use cokern_ffi::sys::{AGAIN, checked};
use libc::{CLOCK_REALTIME, EBUSY, clockid_t, sem_t};

use super::convert::deadline;
use crate::glibc::attribute::SHARED_SEMAPHORE;
use crate::interpose::{hooked, interpose, is_hooked, only_if, or_errno};
use crate::locks::waiting::{self, Lock};
use crate::time::{Deadline, Timespec};

interpose! {
    fn sem_wait(semaphore: *mut sem_t) -> c_int = |_| decrement(semaphore, Deadline::NEVER);
    fn sem_timedwait(semaphore: *mut sem_t, time: *const Timespec) -> c_int, time64 __sem_timedwait64 =
        |_| decrement(semaphore, deadline(CLOCK_REALTIME, time)?.ok()?);
    fn sem_clockwait(semaphore: *mut sem_t, clock: clockid_t, time: *const Timespec) -> c_int, time64 __sem_clockwait64 =
        |_| decrement(semaphore, deadline(clock, time)?.ok()?);
    fn sem_trywait(semaphore: *mut sem_t) -> c_int = |real| {
        let result = real();
        waiting::yield_if_busy(if result == 0 { 0 } else { EBUSY });
        Some(result)
    };
    fn sem_post(semaphore: *mut sem_t) -> c_int = |real| {
        let result = real();
        waiting::notify_released(semaphore.addr());
        Some(result)
    };
}

#[inline]
unsafe fn decrement(semaphore: *mut sem_t, deadline: Deadline) -> Option<c_int> {
    only_if(is_hooked())?;
    waiting::let_waiter_go_first(semaphore.addr());
    // SAFETY: the caller vouches for the semaphore.
    let mut attempt = || match checked(unsafe { sem_trywait(semaphore) }) {
        Ok(_) => 0,
        Err(AGAIN) => EBUSY,
        Err(Errno(code)) => code,
    };
    let decremented = hooked("sem_wait", |call| {
        let mut result = attempt();
        if result == EBUSY {
            call.set_restarts(deadline.is_never());
            call.heed_signals()?;
            // SAFETY: as above.
            let is_polled = unsafe { SHARED_SEMAPHORE.is_in(semaphore) };
            let lock = Lock { deadline, is_polled, ..Lock::new("sem_wait", semaphore.addr()) };
            result = lock.acquire_in(call, &mut attempt)?;
        }
        if result == 0 { Ok(0) } else { Err(Errno(result)) }
    });
    decremented.map(or_errno)
}
