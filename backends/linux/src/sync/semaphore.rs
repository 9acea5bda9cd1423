//! A counting semaphore, on which the mutex and the pool are built.

use std::iter;
use std::sync::MutexGuard;

use cokern::{Error, Result};

use super::{Caller, Monitor, WaitList};

pub(crate) struct Semaphore(Monitor<Permits>);

pub(crate) struct Permits {
    pub(crate) taken: usize,
    pub(crate) capacity: usize,
    pub(crate) closed: bool,
    pub(crate) takers: WaitList<Result<()>>,
    /// Callers that wait for every permit to be released.
    drainers: WaitList<()>,
}

impl Permits {
    fn must_wait(&self) -> bool {
        !self.closed && self.taken >= self.capacity
    }

    fn take(&mut self) -> Result<()> {
        if self.closed {
            return Err(Error::Closed);
        }
        if self.must_wait() {
            return Err(Error::WouldBlock);
        }
        self.taken += 1;
        Ok(())
    }
}

impl Semaphore {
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
        self.permits().take()
    }

    /// If it has to park, it calls `before_parking` first.
    #[track_caller]
    pub(crate) fn acquire(
        &self,
        caller: Caller<'_>,
        operation: &'static str,
        before_parking: impl FnOnce(),
    ) -> Result<()> {
        caller.checkpoint(operation)?;
        // Do not spin if others are already waiting: they get the next permits.
        let mut permits = self
            .0
            .lock_after_spin(caller, |permits| permits.must_wait() && permits.takers.len() == 0);
        if !permits.must_wait() {
            return permits.take();
        }
        before_parking();
        self.0.wait(
            permits,
            caller,
            operation,
            |permits| &mut permits.takers,
            Err(Error::Closed),
        )?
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
            if permits.takers.len() > 0 && !permits.must_wait() {
                let outcome = permits.take();
                return permits.takers.serve(|payload| *payload = outcome);
            }
            (permits.taken == 0).then(|| permits.drainers.serve(|()| {}))?
        };
        // `first` is kept apart so that serving one waiter, the usual case, allocates nothing.
        let (first, others) = (next(), Vec::from_iter(iter::from_fn(next)));
        self.0.publish(permits, first.into_iter().chain(others));
    }
}
