//! Sleeping and yielding.

#![allow(unsafe_code)]

use core::ffi::{c_int, c_uint};
use core::time::Duration;

use cokern_ffi::io::Call;
use cokern_ffi::status::{Errno, Result};
use libc::clockid_t;

use crate::interpose::{interpose, only_if, or_errno, run_call, set_errno, waiting_task};
use crate::time::{Deadline, Time, Timespec};

interpose! {
    fn nanosleep, __nanosleep(time: *const Timespec, left: *mut Timespec) -> c_int, time64 __nanosleep64 =
        |_| sleep_reporting(time, left).map(or_errno);
    fn clock_nanosleep(clock: clockid_t, flags: c_int, time: *const Timespec, left: *mut Timespec) -> c_int, time64 __clock_nanosleep_time64 = |_| {
        only_if([libc::CLOCK_REALTIME, libc::CLOCK_MONOTONIC, libc::CLOCK_BOOTTIME, libc::CLOCK_TAI].contains(&clock))?;
        let slept = match flags & libc::TIMER_ABSTIME {
            0 => sleep_reporting(time, left),
            _ => time.as_ref()?.duration().and_then(|_| sleep_until(Deadline::new(clock, *time)?)),
        };
        slept.map(|slept| slept.map_or_else(|Errno(code)| code, |_| 0))
    };
    fn thrd_sleep(time: *const Timespec, left: *mut Timespec) -> c_int, time64 __thrd_sleep64 = |_| {
        Some(match sleep_reporting(time, left)? {
            Ok(_) => 0,
            Err(Errno(libc::EINTR)) => -1,
            Err(_) => -2,
        })
    };
    fn usleep(micros: c_uint) -> c_int = |_| sleep_for(Duration::from_micros(micros.into()), drop).map(or_errno);
    fn sleep(seconds: c_uint) -> c_uint = |_| {
        let mut unslept = 0;
        if let Err(Errno(code)) = sleep_for(Duration::from_secs(seconds.into()), |left| unslept = left.as_secs())? {
            set_errno(code);
        }
        Some(unslept as c_uint)
    };
    fn pause() -> c_int = |_| sleep_for(Duration::MAX, drop).map(or_errno);
    fn sched_yield, __sched_yield() -> c_int = |_| yield_now();
    fn thrd_yield() -> () = |_| yield_now().map(drop);
}

/// If the sleep ends early, `report` gets the time that was left.
fn sleep_for(duration: Duration, report: impl FnOnce(Duration)) -> Option<Result<usize>> {
    sleeping(|call| {
        // Even a sleep of zero parks, so that other tasks run.
        let end = call.cx().now() + duration.max(Duration::from_nanos(1));
        call.park(&mut [], end)
            .map(|_| 0)
            .inspect_err(|_| report(duration.min(end - call.cx().now())))
    })
}

unsafe fn sleep_reporting<T: Time>(time: *const T, left: *mut T) -> Option<Result<usize>> {
    // SAFETY: the contract of `nanosleep`.
    unsafe {
        sleep_for(time.as_ref()?.duration()?, |rest| {
            if !left.is_null() {
                left.write(T::new(rest));
            }
        })
    }
}

fn sleep_until(deadline: Deadline) -> Option<Result<usize>> {
    sleeping(|call| {
        while let Some(end) = deadline.pending(call.cx()) {
            call.park(&mut [], end)?;
        }
        Ok(0)
    })
}

fn yield_now() -> Option<c_int> {
    // SAFETY: the task is used only in this call.
    let _ = run_call(unsafe { waiting_task() }?, "sched_yield", -1, false, |call| call.yield_now());
    Some(0)
}

fn sleeping(f: impl FnOnce(&Call<'_>) -> Result<usize>) -> Option<Result<usize>> {
    // SAFETY: the task is used only in this call.
    Some(run_call(unsafe { waiting_task() }?, "sleep", -1, true, f))
}
