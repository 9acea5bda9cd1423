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
    /// The lock whose release on this thread last woke a waiter.
    static LAST_WOKEN_FOR: Cell<usize> = const { Cell::new(0) };
}

/// Wakes the task that has waited longest for `address`, and returns whether there was one.
#[inline]
pub(super) fn notify_one(address: usize) -> bool {
    let bucket = Bucket::of(address);
    bucket.count() > 0 && inside(|| bucket.notify(address))
}

/// [`notify_released`] for a signal handler. It may fail to, and the waiter then finds out by itself.
pub(super) fn try_notify_released(address: usize) {
    let bucket = Bucket::of(address);
    if bucket.count() > 0 && inside(|| bucket.try_notify(address)) {
        LAST_WOKEN_FOR.set(address);
    }
}

#[inline]
pub(super) fn notify_all(address: usize) {
    // Bounded, since the tasks of other threads may be back at once.
    (0..Bucket::of(address).count()).all(|_| notify_one(address));
}

/// [`notify_one`] for a lock that has just been released.
#[inline]
pub(super) fn notify_released(address: usize) {
    if notify_one(address) {
        LAST_WOKEN_FOR.set(address);
    }
}

/// [`notify_released`] for a lock that several may hold.
#[inline]
pub(super) fn notify_all_released(address: usize) {
    notify_released(address);
    notify_all(address);
}

/// Lets a waiter that has just been woken for `address` go first. Otherwise a task that locks again
/// at once would win every time.
#[inline]
pub(super) fn let_waiter_go_first(task: &Task, address: usize) {
    if LAST_WOKEN_FOR.get() == address {
        LAST_WOKEN_FOR.set(0);
        // The shortest sleep ends after the kernel has collected its wakes.
        let _ = inside(|| task.cx.shield(|| task.cx.sleep(Duration::from_nanos(1))));
    }
}

/// The result of a try. A loop of tries that fail must let the lock's holder run.
#[inline]
pub(super) fn yield_if_busy(result: c_int) -> c_int {
    if result == libc::EBUSY {
        hooked("trylock", |_| Ok(()));
    }
    result
}

/// Repeats `attempt` until it gives anything but `EBUSY`. A bad deadline counts only if it waits.
///
/// It also tries at growing intervals, for releases that no hook sees: those of other processes,
/// and the one inside a thread's `pthread_cond_wait`.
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
            if notified {
                notify_one(address);
            }
            return result;
        }
    }
}
