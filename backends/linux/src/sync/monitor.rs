//! State under a lock, with lists of callers that wait for it to change.
//!
//! Whoever changes the state also *serves* a waiter: it completes that waiter's call, and leaves
//! the result in its payload. So no later caller can overtake it, and a cancellation loses nothing.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Mutex, MutexGuard};
use std::task::Waker;

use cokern::kernel::Wait;
use cokern::{Rejected, Result};

use super::spin::spin_until;
use super::{Caller, lock};

/// Waiting callers in order of arrival, each with a payload of type `P`.
pub(crate) struct WaitList<P> {
    waiting: BTreeMap<u64, (Waker, P)>,
    served: BTreeMap<u64, P>,
    tickets: u64,
}

impl<P> WaitList<P> {
    pub(crate) const fn new() -> Self {
        Self { waiting: BTreeMap::new(), served: BTreeMap::new(), tickets: 0 }
    }

    pub(crate) fn len(&self) -> usize {
        self.waiting.len()
    }

    /// Serves the first caller, if any. Call the returned waker after releasing the lock.
    #[must_use]
    pub(crate) fn serve(&mut self, serve: impl FnOnce(&mut P)) -> Option<Waker> {
        let (ticket, (waker, mut payload)) = self.waiting.pop_first()?;
        serve(&mut payload);
        self.served.insert(ticket, payload);
        Some(waker)
    }

    /// Serves every caller, leaving its payload unchanged.
    #[must_use]
    pub(crate) fn serve_all(&mut self) -> Vec<Waker> {
        std::iter::from_fn(|| self.serve(|_| {})).collect()
    }
}

// Aligned so that `changes`, the lock and the start of the state share a cache line.
#[repr(C, align(64))]
pub(crate) struct Monitor<S> {
    /// Counts changes. It only tells spinning callers when to stop; correctness does not depend on
    /// it.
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

    /// Finishes a change: tells spinning callers, unlocks, and wakes those that were `served`.
    pub(crate) fn publish(
        &self,
        state: MutexGuard<'_, S>,
        served: impl IntoIterator<Item = Waker>,
    ) {
        self.changes.store(self.changes.load(Ordering::Relaxed).wrapping_add(1), Ordering::Relaxed);
        drop(state);
        served.into_iter().for_each(Waker::wake);
    }

    /// Locks the state. If the caller `must_wait`, it first spins briefly, unlocked, for a change.
    pub(crate) fn lock_after_spin(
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

    /// Joins `list`, unlocks, and blocks until the caller is served. The payload comes back even on
    /// an error.
    #[track_caller]
    pub(crate) fn wait<P>(
        &self,
        mut state: MutexGuard<'_, S>,
        caller: Caller<'_>,
        operation: &'static str,
        list: fn(&mut S) -> &mut WaitList<P>,
        payload: P,
    ) -> Result<P, Rejected<P>> {
        let waker = match caller.waker() {
            Ok(waker) => waker,
            Err(error) => return Err(Rejected::new(payload, error)),
        };
        let joined = list(&mut state);
        joined.tickets += 1;
        let ticket = joined.tickets;
        joined.waiting.insert(ticket, (waker, payload));
        drop(state);

        let collect = || list(&mut self.lock()).served.remove(&ticket);
        caller.park_until(Wait::new(operation), collect).or_else(|error| {
            let withdrawn = list(&mut self.lock()).waiting.remove(&ticket);
            match withdrawn {
                Some((_, value)) => Err(Rejected::new(value, error)),
                None => Ok(collect().expect("a caller that no longer waits has been served")),
            }
        })
    }
}
