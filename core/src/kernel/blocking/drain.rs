//! A drain, as tasks see it: starting one, learning of one, and waits that one ends.

#![allow(unsafe_code)]

use core::ptr::NonNull;
use core::time::Duration;

use super::Cx;
use crate::base::unwind::Defer;
use crate::base::{Error, Result};
use crate::kernel::block::{Wait, Waiter};

/// How a [drain](Cx::drain) has ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Drained {
    /// The number of tasks that outlasted the grace, and were cancelled.
    pub cancelled: usize,
}

impl Cx {
    /// Stops taking new work, gives the kernel's other tasks `grace` to end, and cancels the rest.
    ///
    /// Call it from the main task: one that waits for the caller would never end in time. It does not
    /// wait for the tasks that it has cancelled. [`begin_drain`](Cx::begin_drain) says what tasks
    /// notice, and [`Kernel::drain`](crate::Kernel::drain) is the same for the kernel's owner.
    ///
    /// # Errors
    /// As [any blocking call](Cx#errors-of-blocking-calls). A drain that has begun goes on, but no
    /// task is cancelled.
    #[track_caller]
    pub fn drain(&self, grace: Duration) -> Result<Drained> {
        self.checkpoint("drain")?;
        let (scheduler, wait) = (self.scheduler(), Wait::new("drain").until(self.now() + grace));
        scheduler.begin_drain();
        // SAFETY: no user code runs from here on, except in `alert_embedder`, which is last.
        let task = unsafe { self.blockable() }?;
        let waiter = Waiter::new(task, NonNull::dangling(), None);
        // SAFETY: we run on the task, the list's waiters have no slot, and invariant 4.
        let waited = scheduler.as_drain_caller(|| unsafe {
            scheduler.drain_waiters().push(&waiter);
            let _leave = Defer(|| scheduler.drain_waiters().remove(&waiter));
            while waiter.is_waiting() {
                self.park_once(task, &wait)?;
            }
            Ok(())
        });
        if waited != Err(Error::TimedOut) {
            return waited.map(|()| Drained::default());
        }
        let cancelled = self.counters().live - 1;
        scheduler.cancel_all_but(Some(task));
        scheduler.alert_embedder();
        Ok(Drained { cancelled })
    }

    /// Begins a drain, without waiting for it and with no time limit. It cannot be undone.
    ///
    /// Nothing is cancelled, and tasks can still be spawned. Only waits for new work end:
    ///
    /// - [`accept`](crate::net::TcpListener::accept) gives the connections that are queued, and then
    ///   closes its listener.
    /// - [`read_next_request`](crate::net::TcpStream::read_next_request) reports the end of a stream
    ///   that is idle.
    /// - A pool's idle workers leave.
    /// - The arm [`draining(cx)`](crate::select::Case::draining) of a `select!` is ready.
    pub fn begin_drain(&self) {
        self.scheduler().begin_drain();
    }

    /// Whether a [drain](Cx::begin_drain) has begun.
    #[inline]
    pub fn is_draining(&self) -> bool {
        self.scheduler().is_draining()
    }

    /// Runs `wait`, which waits for new work, and interrupts it as a timeout would when a drain begins.
    /// Gives `None` if that has made it fail, or if one had begun already.
    ///
    /// `wait` is one blocking call of a task's: a timeout or a scope inside it would hide the interruption.
    #[inline(always)]
    pub(crate) fn until_drain<T>(&self, wait: impl FnOnce() -> Result<T>) -> Option<Result<T>> {
        let scheduler = self.scheduler();
        if scheduler.is_draining() {
            return None;
        }
        let deadline = scheduler.start_awaiting_work();
        let _stop = Defer(move || scheduler.stop_awaiting_work(deadline));
        match wait() {
            Err(Error::Cancelled) if scheduler.is_draining() => None,
            outcome => Some(outcome),
        }
    }
}
