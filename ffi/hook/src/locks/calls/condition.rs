//! Condition variables. Threads wait in the real one, and tasks in the table of waiters. A signal
//! wakes a task if there is one, and otherwise a thread.

#![allow(unsafe_code)]

use core::ffi::c_int;
use core::sync::atomic::Ordering::SeqCst;
use core::time::Duration;

use cokern_ffi::io::Call;
use cokern_ffi::status::{Errno, Result};
use libc::{CLOCK_MONOTONIC, CLOCK_REALTIME, clockid_t};

use super::convert::{FOREVER, Limit, as_c11, deadline, from_c11};
use super::mutex;
use crate::glibc::attribute::{MONOTONIC_CONDITION, SHARED_CONDITION};
use crate::glibc::mutex::Mutex;
use crate::interpose::{forward, hooked_task, interpose, never_unwinding, real, run_call};
use crate::locks::table::{self, ALL_BITS, Place, Waiter};
use crate::locks::waiting;
use crate::owned::{Owned, exit};
use crate::time::{Deadline, Timespec};

type Condition = *mut libc::pthread_cond_t;

/// We cannot see another process signal a condition, so a wait on a process-shared one returns this
/// often, as a spurious wakeup.
const SHARED_PERIOD: Duration = Duration::from_millis(5);

forward! {
    fn pthread_cond_wait(condition: Condition, mutex: Mutex) -> c_int = |real| wait(condition, mutex, || Some(FOREVER), real);
    fn pthread_cond_timedwait(condition: Condition, mutex: Mutex, time: *const Timespec) -> c_int, time64 __pthread_cond_timedwait64 = |real| {
        let clock = || if MONOTONIC_CONDITION.is_in(condition) { CLOCK_MONOTONIC } else { CLOCK_REALTIME };
        wait(condition, mutex, || deadline(clock(), time), real)
    };
    fn pthread_cond_clockwait(condition: Condition, mutex: Mutex, clock: clockid_t, time: *const Timespec) -> c_int, time64 __pthread_cond_clockwait64 =
        |real| wait(condition, mutex, || deadline(clock, time), real);

    fn cnd_wait(condition: Condition, mutex: Mutex) -> c_int = |_| as_c11(pthread_cond_wait(condition, mutex));
    fn cnd_timedwait(condition: Condition, mutex: Mutex, time: *const Timespec) -> c_int, time64 __cnd_timedwait64 =
        |real| as_c11(wait(condition, mutex, || deadline(CLOCK_REALTIME, time), || from_c11(real())));
    fn cnd_signal(condition: Condition) -> c_int = |_| as_c11(pthread_cond_signal(condition));
    fn cnd_broadcast(condition: Condition) -> c_int = |_| as_c11(pthread_cond_broadcast(condition));
}

interpose! {
    fn pthread_cond_signal(condition: Condition) -> c_int = |_| waiting::notify_one(condition.addr()).then_some(0);
    // Call the real one first: once a task is woken, it may free the condition.
    fn pthread_cond_broadcast(condition: Condition) -> c_int = |real| {
        let result = real();
        waiting::notify_all(condition.addr());
        Some(result)
    };
}

/// # Safety
/// The contract of `pthread_cond_wait`, and the caller is a [`forward`] body.
#[inline]
unsafe fn wait(
    condition: Condition,
    mutex: Mutex,
    limit: impl FnOnce() -> Option<Limit>,
    real: impl FnOnce() -> c_int,
) -> c_int {
    // SAFETY: as the caller promises. An allocator waits for conditions only on threads of its own.
    unsafe {
        let parked =
            never_unwinding(|| Some(park(hooked_task()?, condition, mutex, limit()?.ok()?)));
        exit::divert_if_due();
        parked.unwrap_or_else(|| {
            // glibc releases the mutex where no hook sees it, so a task that wants it must poll. If
            // the thread is cancelled, the count stays high, which only costs time.
            let hidden = table::hidden_releases(mutex.address());
            hidden.fetch_add(1, SeqCst);
            waiting::notify_one(mutex.address());
            let result = real();
            hidden.fetch_sub(1, SeqCst);
            result
        })
    }
}

/// # Safety
/// The contract of `pthread_cond_wait`.
unsafe fn park(task: &Owned<'_>, condition: Condition, mutex: Mutex, deadline: Deadline) -> c_int {
    // SAFETY: as the caller promises.
    let longest =
        if unsafe { SHARED_CONDITION.is_in(condition) } { SHARED_PERIOD } else { Duration::MAX };
    let mut is_released = false;
    let waited = run_call(task, "pthread_cond_wait", -1, true, |call| {
        let release_and_park = |waiter: &Waiter| match mutex::unlock(Some(task), mutex) {
            0 => {
                is_released = true;
                park_queued(call, waiter, deadline, longest)
            }
            refused => Ok(refused),
        };
        match Waiter::while_queued(
            call,
            (condition.addr(), ALL_BITS),
            Place::Last,
            release_and_park,
        ) {
            (_, true) if is_released => Ok(0),
            (result, _) => result,
        }
    });
    // A cancelled thread, too, has the mutex again when its clean-ups run.
    // SAFETY: see `Mutex`.
    let real = || unsafe { real!(pthread_mutex_lock(mutex: Mutex) -> c_int) };
    match is_released.then(|| task.undiverted(|| mutex::lock(task, mutex, FOREVER, real))) {
        Some(failure @ 1..) => failure,
        _ => waited.unwrap_or_else(|Errno(code)| code),
    }
}

fn park_queued(
    call: &Call<'_>,
    waiter: &Waiter,
    deadline: Deadline,
    longest: Duration,
) -> Result<c_int> {
    if deadline.is_never() && longest == Duration::MAX {
        return waiter.park(call, cokern::Instant::NEVER).map(|_| 0);
    }
    let (cx, latest) = (call.cx(), call.cx().now() + longest);
    // Park at least once, so that a loop of expired waits still lets other tasks run.
    let mut end = deadline.pending(cx).unwrap_or_else(|| cx.now() + Duration::from_nanos(1));
    while !waiter.park(call, end.min(latest))? {
        match deadline.pending(cx) {
            None => return Ok(libc::ETIMEDOUT),
            Some(_) if cx.now() >= latest => break,
            Some(later) => end = later,
        }
    }
    Ok(0)
}
