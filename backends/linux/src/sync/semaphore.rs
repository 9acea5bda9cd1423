//! A count of places, which the mutex and the pool are made of.

use std::iter;
use std::sync::MutexGuard;

use cokern::{Error, Result};

use super::{Caller, Line, Monitor};

pub(crate) struct Semaphore(Monitor<Places>);

pub(crate) struct Places {
    pub(crate) taken: usize,
    pub(crate) capacity: usize,
    pub(crate) closed: bool,
    pub(crate) takers: Line<Result<()>>,
    /// Those who wait for no place to be taken.
    drainers: Line<()>,
}

impl Places {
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
        Self(Monitor::new(Places {
            taken: 0,
            capacity,
            closed: false,
            takers: Line::new(),
            drainers: Line::new(),
        }))
    }

    pub(crate) fn places(&self) -> MutexGuard<'_, Places> {
        self.0.lock()
    }

    pub(crate) fn try_acquire(&self) -> Result<()> {
        self.places().take()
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
        // Behind others who wait, a spin is in vain.
        let mut places =
            self.0.lock_patiently(caller, |places| places.must_wait() && places.takers.len() == 0);
        if !places.must_wait() {
            return places.take();
        }
        before_parking();
        self.0.wait(places, caller, operation, |places| &mut places.takers, Err(Error::Closed))?
    }

    pub(crate) fn release(&self) {
        self.change(|places| places.taken -= 1);
    }

    /// Makes waiting and later acquisitions fail.
    pub(crate) fn close(&self) {
        self.change(|places| places.closed = true);
    }

    /// Blocks until no place is taken.
    #[track_caller]
    pub(crate) fn drain(&self, caller: Caller<'_>, operation: &'static str) -> Result<()> {
        caller.checkpoint(operation)?;
        let places = self.places();
        if places.taken > 0 {
            self.0.wait(places, caller, operation, |places| &mut places.drainers, ())?;
        }
        Ok(())
    }

    /// Makes a change, and serves all whom it lets go on.
    pub(crate) fn change(&self, change: impl FnOnce(&mut Places)) {
        let mut places = self.places();
        change(&mut places);
        let mut next = || {
            if places.takers.len() > 0 && !places.must_wait() {
                let outcome = places.take();
                return places.takers.serve(|parcel| *parcel = outcome);
            }
            (places.taken == 0).then(|| places.drainers.serve(|()| {}))?
        };
        // The usual case, of at most one, allocates nothing.
        let (first, others) = (next(), Vec::from_iter(iter::from_fn(next)));
        self.0.publish(places, first.into_iter().chain(others));
    }
}
