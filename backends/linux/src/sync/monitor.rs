//! State under a lock, with lines of callers who wait for it to change.
//!
//! A caller is *served*: whoever changes the state also completes the waiter's call, and leaves the
//! outcome in its parcel. So nobody is overtaken, and nothing is lost to a cancellation.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Mutex, MutexGuard};
use std::task::Waker;

use cokern::kernel::Wait;
use cokern::{Rejected, Result};

use super::spin::spin_until;
use super::{Caller, lock};

/// Callers in order of arrival, each with a parcel.
pub(crate) struct Line<P> {
    waiting: BTreeMap<u64, (Waker, P)>,
    served: BTreeMap<u64, P>,
    tickets: u64,
}

impl<P> Line<P> {
    pub(crate) const fn new() -> Self {
        Self { waiting: BTreeMap::new(), served: BTreeMap::new(), tickets: 0 }
    }

    pub(crate) fn len(&self) -> usize {
        self.waiting.len()
    }

    /// Serves the first caller, if any. Its waker is to be used once the lock is released.
    #[must_use]
    pub(crate) fn serve(&mut self, serve: impl FnOnce(&mut P)) -> Option<Waker> {
        let (ticket, (waker, mut parcel)) = self.waiting.pop_first()?;
        serve(&mut parcel);
        self.served.insert(ticket, parcel);
        Some(waker)
    }

    /// Sends every caller away with its parcel as it is.
    #[must_use]
    pub(crate) fn dismiss(&mut self) -> Vec<Waker> {
        std::iter::from_fn(|| self.serve(|_| {})).collect()
    }
}

// The hint, the lock and the start of the state then share a cache line.
#[repr(C, align(64))]
pub(crate) struct Monitor<S> {
    /// Counts changes, as a hint for spinning callers. Nothing depends on it.
    changes: AtomicU32,
    state: Mutex<S>,
}

impl<S> Monitor<S> {
    pub(crate) const fn new(state: S) -> Self {
        Self { changes: AtomicU32::new(0), state: Mutex::new(state) }
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, S> {
        lock(&self.state)
    }

    /// Ends a change that a caller may be waiting for, and wakes those that it has served.
    pub(crate) fn publish(
        &self,
        state: MutexGuard<'_, S>,
        served: impl IntoIterator<Item = Waker>,
    ) {
        self.changes.store(self.changes.load(Ordering::Relaxed).wrapping_add(1), Ordering::Relaxed);
        drop(state);
        served.into_iter().for_each(Waker::wake);
    }

    /// Locks the state. If the caller `must_wait`, a change gets a moment to come first.
    pub(crate) fn lock_patiently(
        &self,
        caller: Caller<'_>,
        must_wait: impl FnOnce(&S) -> bool,
    ) -> MutexGuard<'_, S> {
        let state = self.lock();
        if !must_wait(&state) {
            return state;
        }
        let seen = self.changes.load(Ordering::Relaxed);
        drop(state);
        spin_until(caller, || self.changes.load(Ordering::Relaxed) != seen);
        self.lock()
    }

    /// Joins `line`, unlocks, and blocks until the caller is served. Either way it gets its parcel.
    #[track_caller]
    pub(crate) fn wait<P>(
        &self,
        mut state: MutexGuard<'_, S>,
        caller: Caller<'_>,
        operation: &'static str,
        line: fn(&mut S) -> &mut Line<P>,
        parcel: P,
    ) -> Result<P, Rejected<P>> {
        let waker = match caller.waker() {
            Ok(waker) => waker,
            Err(error) => return Err(Rejected::new(parcel, error)),
        };
        let joined = line(&mut state);
        joined.tickets += 1;
        let ticket = joined.tickets;
        joined.waiting.insert(ticket, (waker, parcel));
        drop(state);

        let collect = || line(&mut self.lock()).served.remove(&ticket);
        caller.park_until(Wait::new(operation), collect).or_else(|error| {
            let withdrawn = line(&mut self.lock()).waiting.remove(&ticket);
            match withdrawn {
                Some((_, value)) => Err(Rejected::new(value, error)),
                None => Ok(collect().expect("a caller that no longer waits has been served")),
            }
        })
    }
}
