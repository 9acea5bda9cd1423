//! Barriers and joins. Neither has an event that we could see, so a helper thread waits in them.

#![allow(unsafe_code)]

use core::ffi::{c_int, c_void};
use core::ptr;
use core::sync::atomic::{AtomicBool, Ordering::SeqCst};
use core::time::Duration;

use cokern_ffi::io::Backoff;
use cokern_ffi::status::Errno;
use libc::{CLOCK_REALTIME, EBUSY, ETIMEDOUT, clockid_t, pthread_t};

use super::convert::{FOREVER, Limit, as_c11, deadline};
use crate::interpose::{hooked, hooked_task, interpose, only_if, run_call};
use crate::locks::waiting;
use crate::owned::stop;
use crate::time::{Deadline, Time, Timespec};

/// A join ignores signals. So its helper stops this often, to see if the task is still waiting.
const JOIN_PERIOD: Duration = Duration::from_millis(500);

interpose! {
    fn pthread_barrier_wait(barrier: *mut libc::pthread_barrier_t) -> c_int = |real| {
        let waited = run_call(hooked_task()?, "pthread_barrier_wait", -1, false, |call| {
            call.insist_on_helper();
            call.offload(real)
        });
        Some(waited.unwrap_or_else(|_| stop("pthread_barrier_wait", "no thread can be started to wait in it")))
    };

    fn pthread_join(thread: pthread_t, value: *mut *mut c_void) -> c_int = |_| join(thread, value, FOREVER);
    fn pthread_tryjoin_np(thread: pthread_t, value: *mut *mut c_void) -> c_int = |real| Some(waiting::yield_if_busy(real()));
    fn pthread_timedjoin_np(thread: pthread_t, value: *mut *mut c_void, time: *const Timespec) -> c_int, time64 __pthread_timedjoin_np64 =
        |_| join(thread, value, if time.is_null() { FOREVER } else { deadline(CLOCK_REALTIME, time)? });
    fn pthread_clockjoin_np(thread: pthread_t, value: *mut *mut c_void, clock: clockid_t, time: *const Timespec) -> c_int, time64 __pthread_clockjoin_np64 =
        |_| join(thread, value, if time.is_null() { FOREVER } else { deadline(clock, time)? });
    fn thrd_join(thread: pthread_t, number: *mut c_int) -> c_int = |_| {
        let mut value = ptr::null_mut();
        let result = join(thread, &mut value, FOREVER)?;
        if result == 0 && !number.is_null() {
            *number = value.addr() as c_int;
        }
        Some(as_c11(result))
    };
}

/// # Safety
/// The contract of `pthread_join`.
unsafe fn join(thread: pthread_t, value: *mut *mut c_void, limit: Limit) -> Option<c_int> {
    // SAFETY: as the caller promises. Any thread may make the join.
    unsafe {
        only_if(thread != libc::pthread_self())?;
        let is_given_up = AtomicBool::new(false);
        let block = |deadline: Deadline| loop {
            let end = Timespec::new(
                crate::time::now(libc::CLOCK_MONOTONIC) + deadline.left().min(JOIN_PERIOD),
            );
            match pthread_clockjoin_np(thread, value, libc::CLOCK_MONOTONIC, &end) {
                ETIMEDOUT if is_given_up.load(SeqCst) => return Err(Errno(libc::EINTR)),
                ETIMEDOUT if !deadline.has_passed() => {}
                result => return Ok(result),
            }
        };
        let joined = hooked("pthread_join", |call| {
            let mut backoff = Backoff::default();
            call.insist_on_helper();
            loop {
                let deadline = match (pthread_tryjoin_np(thread, value), limit) {
                    (EBUSY, Ok(deadline)) if deadline.has_passed() => return Ok(ETIMEDOUT),
                    (EBUSY, Ok(deadline)) => deadline,
                    (EBUSY, Err(result)) | (result, _) => return Ok(result),
                };
                let wait =
                    || call.offload_ending(|| block(deadline), |_| is_given_up.store(true, SeqCst));
                match call.cx().shield(wait) {
                    // The join may be what frees a thread.
                    Err(Errno(libc::ENOMEM)) => {
                        call.park_until(backoff.next(call.cx()), false, || false)?
                    }
                    result => return result,
                };
            }
        });
        Some(joined?.unwrap_or_else(|Errno(code)| code))
    }
}
