//! When a task parks for a lock, and whom a release wakes. It is the same for every kind of lock.

#![allow(unsafe_code)]

use core::cell::Cell;
use core::ffi::c_int;
use core::sync::atomic::Ordering::SeqCst;
use core::time::Duration;

use cokern_ffi::io::{Backoff, Call};
use cokern_ffi::status::{Errno, Result};
use libc::{EBUSY, ETIMEDOUT};

pub(crate) use super::table::has_waiter;
use super::table::{self, ALL_BITS, Place, Waiter};
use crate::interpose::{hooked_task, is_in_loader, own_task, run_call, waiting_task};
use crate::owned::{Owned, stop};
use crate::time::Deadline;

/// A task yields at every so many failed tries, so that a loop of them lets the lock's holder run.
const TRIES_BEFORE_YIELD: u8 = 16;

pub(crate) const HOLDER_CANNOT_RUN: &str =
    "a parked task holds it, and cannot run while the caller waits";

thread_local! {
    /// The lock whose release on this thread last woke a waiter, for [`let_waiter_go_first`].
    static LAST_WOKEN_FOR: Cell<usize> = const { Cell::new(0) };
    static FAILED_TRIES: Cell<u8> = const { Cell::new(0) };
}

/// Wakes the task that has waited longest for `address`, and returns whether there was one.
#[inline]
pub(crate) fn notify_one(address: usize) -> bool {
    table::most_waiters(address) > 0 && table::notify(address, ALL_BITS)
}

/// Wakes up to `most` tasks, and returns how many.
#[inline]
pub(super) fn notify_some(address: usize, bits: u32, most: usize) -> usize {
    // At most the present number: a woken task on another thread may queue again at once.
    let count = table::most_waiters(address).min(most);
    (0..count).take_while(|_| table::notify(address, bits)).count()
}

#[inline]
pub(super) fn notify_all(address: usize) -> usize {
    notify_some(address, ALL_BITS, usize::MAX)
}

/// [`notify_one`] for a lock that has just been released.
#[inline]
pub(super) fn notify_released(address: usize) {
    if notify_one(address) {
        LAST_WOKEN_FOR.set(address);
    }
}

/// If this thread has just woken a waiter for `address`, lets that one run first. Otherwise a task
/// that unlocks and locks again in a loop would starve it.
#[inline]
pub(super) fn let_waiter_go_first(address: usize) {
    #[cold]
    fn give_way() {
        LAST_WOKEN_FOR.set(0);
        // SAFETY: the task is used only in this call.
        if let Some(task) = unsafe { hooked_task() } {
            // Sleep rather than yield: a sleep ends only after the scheduler has queued the tasks
            // woken through wakers.
            let _ = run_call(task, "sched_yield", -1, false, |call| {
                call.park_until(call.cx().now() + Duration::from_nanos(1), false, || false)
            });
        }
    }

    if LAST_WOKEN_FOR.get() == address {
        give_way();
    }
}

/// Returns the `result` of a try-lock, and now and then yields after a failure.
#[inline]
pub(crate) fn yield_if_busy(result: c_int) -> c_int {
    if result == EBUSY {
        FAILED_TRIES.set((FAILED_TRIES.get() + 1) % TRIES_BEFORE_YIELD);
        // SAFETY: the task is used only in this call.
        if let Some(task) = (FAILED_TRIES.get() == 0).then(|| unsafe { waiting_task() }).flatten() {
            let _ = run_call(task, "sched_yield", -1, false, |call| call.yield_now());
        }
    }
    result
}

/// The task that is to park for a busy lock, or `None` if the caller is to block its thread.
///
/// If the lock `is_held_here`, by a task of this thread, only parking lets that one go on. So a task
/// then parks even with its hooks off, and a caller that cannot park stops the program.
///
/// # Safety
/// As for [`own_task`].
pub(super) unsafe fn task_to_park<'a>(call: &str, is_held_here: bool) -> Option<&'a Owned<'a>> {
    // SAFETY: as the caller promises.
    unsafe {
        match is_held_here {
            true => {
                own_task().filter(|_| !is_in_loader()).or_else(|| stop(call, HOLDER_CANNOT_RUN))
            }
            false => waiting_task(),
        }
    }
}

/// A wait for a lock.
#[derive(Clone, Copy)]
pub(crate) struct Lock {
    pub(crate) call: &'static str,
    pub(crate) address: usize,
    pub(crate) deadline: Deadline,
    /// It can be released where no hook sees it, as by another process. Its first waiter then tries
    /// again at growing intervals.
    pub(crate) is_polled: bool,
    /// Its next waiter may succeed as well.
    pub(crate) admits_many: bool,
    /// An address at which the task stays queued throughout, even while it is being woken.
    pub(crate) counted_at: Option<usize>,
}

impl Lock {
    pub(crate) const fn new(call: &'static str, address: usize) -> Self {
        Self {
            call,
            address,
            deadline: Deadline::NEVER,
            is_polled: false,
            admits_many: false,
            counted_at: None,
        }
    }

    /// [`Lock::acquire_in`] as a call of its own, which is no cancellation point.
    #[cold]
    pub(crate) fn acquire(self, task: &Owned<'_>, attempt: &mut dyn FnMut() -> c_int) -> c_int {
        let acquired = run_call(task, self.call, -1, false, |call| {
            // What `attempt` has found must still hold when this returns.
            call.forbid_yield();
            let mut acquire = || self.acquire_in(call, attempt);
            match self.counted_at {
                Some(address) => {
                    Waiter::while_queued(call, (address, ALL_BITS), Place::Last, |_| acquire()).0
                }
                None => acquire(),
            }
        });
        acquired.unwrap_or_else(|Errno(code)| code)
    }

    /// Repeats `attempt` until it returns anything but `EBUSY`, parking in between.
    pub(super) fn acquire_in(
        self,
        call: &Call<'_>,
        attempt: &mut dyn FnMut() -> c_int,
    ) -> Result<c_int> {
        let polls = || self.is_polled || table::hidden_releases(self.address).load(SeqCst) > 0;
        let mut until_notified = |waiter: &Waiter| {
            let mut backoff = Backoff::default();
            loop {
                let end = match (attempt(), self.deadline.pending(call.cx())) {
                    (EBUSY, Some(end)) => end,
                    (EBUSY, None) => return Some(Ok(ETIMEDOUT)),
                    (result, _) => return Some(Ok(result)),
                };
                let retry = (polls() && waiter.is_first()).then(|| backoff.next(call.cx()));
                match waiter.park(call, retry.map_or(end, |retry| retry.min(end))) {
                    Ok(true) => return None,
                    Ok(false) => {}
                    Err(error) => return Some(Err(error)),
                }
            }
        };
        let mut place = Place::Last;
        loop {
            let key = (self.address, ALL_BITS);
            if let (Some(result), notified) =
                Waiter::while_queued(call, key, place, &mut until_notified)
            {
                // The next waiter gets a wake that we have not used, or the job of polling.
                if notified || result != Ok(0) || self.admits_many || polls() {
                    notify_one(self.address);
                }
                return result;
            }
            place = Place::First;
        }
    }
}
