//! When a task parks for a lock, and whom a release wakes. It is the same for every kind of lock.

use core::cell::Cell;
use core::ffi::c_int;
use core::time::Duration;

use cokern::Cx;
use cokern_ffi::context::{Task, inside};
use cokern_ffi::io::Backoff;

use super::state::table::{Bucket, Waiter};
use crate::interpose::hooked;
use crate::time::Deadline;

thread_local! {
    /// The lock whose release on this thread last woke a waiter, for [`let_waiter_go_first`].
    static LAST_WOKEN_FOR: Cell<usize> = const { Cell::new(0) };
}

/// Wakes the task that has waited longest for `address`, and returns whether there was one.
#[inline]
pub(super) fn notify_one(address: usize) -> bool {
    let bucket = Bucket::of(address);
    bucket.count() > 0 && inside(|| bucket.notify(address))
}

/// [`notify_released`] for `sem_post`, which signal handlers may call, so it must not block. If the
/// bucket is locked it wakes nobody, and the waiter's next timed retry succeeds.
pub(super) fn try_notify_released(address: usize) {
    let bucket = Bucket::of(address);
    if bucket.count() > 0 && inside(|| bucket.try_notify(address)) {
        LAST_WOKEN_FOR.set(address);
    }
}

#[inline]
pub(super) fn notify_all(address: usize) {
    // At most the present number: a woken task on another thread may queue again at once.
    (0..Bucket::of(address).count()).all(|_| notify_one(address));
}

/// [`notify_one`] for a lock that has just been released.
#[inline]
pub(super) fn notify_released(address: usize) {
    if notify_one(address) {
        LAST_WOKEN_FOR.set(address);
    }
}

/// [`notify_released`] for a read-write lock, which several readers may take at once.
#[inline]
pub(super) fn notify_all_released(address: usize) {
    notify_released(address);
    notify_all(address);
}

/// If this thread has just woken a waiter for `address`, lets that one run first. Otherwise a task
/// that unlocks and locks again in a loop would starve it.
#[inline]
pub(super) fn let_waiter_go_first(task: &Task, address: usize) {
    if LAST_WOKEN_FOR.get() == address {
        LAST_WOKEN_FOR.set(0);
        // Sleep rather than yield: a sleep ends only after the scheduler has queued the tasks woken
        // through wakers.
        let _ = inside(|| task.cx.shield(|| task.cx.sleep(Duration::from_nanos(1))));
    }
}

/// Returns the `result` of a try-lock. A failure counts as a hooked call, and every so many of
/// those yield, so a loop of tries lets the lock's holder run.
#[inline]
pub(super) fn yield_if_busy(result: c_int) -> c_int {
    if result == libc::EBUSY {
        hooked("trylock", |_| Ok(()));
    }
    result
}

/// Repeats `attempt` until it returns anything but `EBUSY`, parking in between. An invalid deadline
/// is an error only if it has to wait.
///
/// Besides waking at an unlock, it retries at growing intervals. That covers the releases that no
/// hook sees: those by other processes, and the one inside a thread's `pthread_cond_wait`.
#[inline]
pub(super) fn acquire(
    task: &Task,
    name: &'static str,
    address: usize,
    deadline: Result<Deadline, c_int>,
    mut attempt: impl FnMut() -> c_int,
) -> c_int {
    match (attempt(), deadline) {
        (libc::EBUSY, Ok(deadline)) => {
            inside(|| contend(&task.cx, name, address, deadline, &mut attempt))
        }
        (libc::EBUSY, Err(result)) | (result, _) => result,
    }
}

#[cold]
fn contend(
    cx: &Cx,
    name: &'static str,
    address: usize,
    deadline: Deadline,
    attempt: &mut dyn FnMut() -> c_int,
) -> c_int {
    let mut until_notified = |waiter: &Waiter| {
        let mut backoff = Backoff::default();
        loop {
            match (attempt(), deadline.pending(cx)) {
                (libc::EBUSY, None) => return Some(libc::ETIMEDOUT),
                (libc::EBUSY, Some(end)) if waiter.park(cx, name, end.min(backoff.next(cx))) => {
                    return None;
                }
                (libc::EBUSY, _) => {}
                (result, _) => return Some(result),
            }
        }
    };
    loop {
        if let (Some(result), notified) = Waiter::while_queued(cx, address, &mut until_notified) {
            // We are leaving without having used this wake, so give it to the next waiter.
            if notified {
                notify_one(address);
            }
            return result;
        }
    }
}
