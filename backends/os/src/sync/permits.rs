//! Counting permits, for the semaphore, the mutex and the pool.

use std::iter;
use std::sync::MutexGuard;
use std::task::Waker;

use cokern::select::Selector;
use cokern::{Error, Result};

use super::{Caller, Monitor, WaitList};

pub(crate) struct PermitCounter(Monitor<Permits>);

pub(crate) struct Permits {
    pub(crate) taken: usize,
    pub(crate) capacity: usize,
    pub(crate) closed: bool,
    pub(crate) takers: WaitList<Request>,
    /// Callers that wait for every permit to be released.
    drainers: WaitList<()>,
}

pub(crate) struct Request {
    count: usize,
    /// A caller that is served without this was woken by a close.
    granted: bool,
}

impl Permits {
    pub(super) fn available(&self) -> usize {
        self.capacity.saturating_sub(self.taken)
    }

    pub(super) fn must_wait(&self, count: usize) -> bool {
        !self.closed && count > 0 && (self.takers.len() > 0 || self.available() < count)
    }

    pub(super) fn take(&mut self, count: usize) -> Result<()> {
        if self.closed {
            return Err(Error::Closed);
        }
        if self.must_wait(count) {
            return Err(Error::WouldBlock);
        }
        self.taken += count;
        Ok(())
    }

    fn serve_taker(&mut self) -> Option<Waker> {
        let (closed, available) = (self.closed, self.available());
        self.takers.serve_if(
            |request| closed || request.count <= available,
            |request| {
                if !closed {
                    self.taken += request.count;
                    request.granted = true;
                }
            },
        )
    }
}

impl PermitCounter {
    pub(crate) const fn new(capacity: usize) -> Self {
        Self(Monitor::new(Permits {
            taken: 0,
            capacity,
            closed: false,
            takers: WaitList::new(),
            drainers: WaitList::new(),
        }))
    }

    pub(crate) fn permits(&self) -> MutexGuard<'_, Permits> {
        self.0.lock()
    }

    pub(crate) fn try_acquire(&self) -> Result<()> {
        self.permits().take(1)
    }

    /// If it has to park, it calls `before_parking` first.
    #[track_caller]
    pub(crate) fn acquire(
        &self,
        caller: Caller<'_>,
        operation: &'static str,
        before_parking: impl FnOnce(),
    ) -> Result<()> {
        self.acquire_many(caller, 1, operation, before_parking)
    }

    #[track_caller]
    pub(super) fn acquire_many(
        &self,
        caller: Caller<'_>,
        count: usize,
        operation: &'static str,
        before_parking: impl FnOnce(),
    ) -> Result<()> {
        caller.checkpoint(operation)?;
        // Do not spin if others are already waiting: they get the next permits.
        let mut permits = (self.0).lock_after_spin(caller, |permits| {
            permits.must_wait(count) && permits.takers.len() == 0
        });
        if !permits.must_wait(count) {
            return permits.take(count);
        }
        before_parking();
        let request = Request { count, granted: false };
        match self.0.wait(permits, caller, operation, |permits| &mut permits.takers, request) {
            Ok(request) => request.granted.then_some(()).ok_or(Error::Closed),
            Err(rejected) => {
                // The next caller may want few enough.
                self.change(|_| {});
                Err(rejected.error)
            }
        }
    }

    /// Adds a select's case that wants one permit, unless that need not wait.
    pub(super) fn enlist(&self, selector: &Selector<'_>) -> Option<u64> {
        let (mut permits, request) = (self.permits(), Request { count: 1, granted: false });
        permits.must_wait(1).then(|| permits.takers.enlist(selector, request))
    }

    /// Returns whether the case has got its permit. Nobody behind it can want fewer than it did.
    pub(super) fn withdraw(&self, key: u64) -> bool {
        self.permits().takers.withdraw(key).is_some_and(|request| request.granted)
    }

    pub(crate) fn release(&self) {
        self.change(|permits| permits.taken -= 1);
    }

    /// Makes waiting and later acquisitions fail.
    pub(crate) fn close(&self) {
        self.change(|permits| permits.closed = true);
    }

    /// Blocks until every permit has been released.
    #[track_caller]
    pub(crate) fn drain(&self, caller: Caller<'_>, operation: &'static str) -> Result<()> {
        caller.checkpoint(operation)?;
        let permits = self.permits();
        if permits.taken > 0 {
            self.0.wait(permits, caller, operation, |permits| &mut permits.drainers, ())?;
        }
        Ok(())
    }

    /// Applies `change`, and serves every waiter that can now proceed.
    pub(crate) fn change(&self, change: impl FnOnce(&mut Permits)) {
        let mut permits = self.permits();
        change(&mut permits);
        let mut next = || {
            (permits.serve_taker())
                .or_else(|| (permits.taken == 0).then(|| permits.drainers.serve(|()| {}))?)
        };
        // `first` is kept apart so that serving one waiter, the usual case, allocates nothing.
        let (first, others) = (next(), Vec::from_iter(iter::from_fn(next)));
        self.0.publish(permits, first.into_iter().chain(others));
    }
}
