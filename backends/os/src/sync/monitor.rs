//! State under a lock, with lists of callers that wait for it to change.
//!
//! Whoever changes the state also *serves* a waiter: it completes that waiter's call, and leaves
//! the result in its payload. So no later caller can overtake it, and a cancellation loses nothing.
//! A waiter that is a case of a `select` is served only if its claim wins.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Mutex, MutexGuard};
use std::task::Waker;

use cokern::kernel::{Claim, Wait};
use cokern::select::Selector;
use cokern::{Rejected, Result};

use super::spin::spin_until;
use super::{Caller, lock};

/// Waiting callers in order of arrival, each with a payload of type `P`.
pub(crate) struct WaitList<P> {
    waiting: BTreeMap<u64, Waiter<P>>,
    /// Also has the unchanged payloads of the cases that were found to have lost.
    served: BTreeMap<u64, P>,
    tickets: u64,
}

struct Waiter<P> {
    waker: Waker,
    claim: Option<Claim>,
    payload: P,
}

impl<P> WaitList<P> {
    pub(crate) const fn new() -> Self {
        Self { waiting: BTreeMap::new(), served: BTreeMap::new(), tickets: 0 }
    }

    /// It counts the cases that have lost, until a `serve` comes to them or they withdraw.
    pub(crate) fn len(&self) -> usize {
        self.waiting.len()
    }

    /// Whether there is a caller that `selector` could serve: not its own, nor a case that has lost.
    pub(super) fn has_partner_for(&self, selector: &Selector<'_>) -> bool {
        let is_partner = |claim: &Claim| claim.is_open() && !claim.is_rival_of(&selector.claim());
        self.waiting.values().any(|waiter| waiter.claim.as_ref().is_none_or(is_partner))
    }

    /// Serves the first caller that has not lost, if any. Call the returned waker after releasing
    /// the lock.
    #[must_use]
    pub(crate) fn serve(&mut self, serve: impl FnOnce(&mut P)) -> Option<Waker> {
        self.serve_if(|_| true, serve)
    }

    /// [`WaitList::serve`], which stops at a caller whose payload is not `wanted`.
    #[must_use]
    pub(super) fn serve_if(
        &mut self,
        wanted: impl Fn(&P) -> bool,
        serve: impl FnOnce(&mut P),
    ) -> Option<Waker> {
        loop {
            let first = self.waiting.first_entry().filter(|first| wanted(&first.get().payload))?;
            let (ticket, Waiter { waker, claim, mut payload }) = first.remove_entry();
            if claim.is_none_or(|claim| claim.try_win()) {
                serve(&mut payload);
                self.served.insert(ticket, payload);
                return Some(waker);
            }
            // Its task has yet to withdraw, so dropping the waker frees nothing.
            self.served.insert(ticket, payload);
        }
    }

    /// Serves every caller, leaving its payload unchanged.
    #[must_use]
    pub(crate) fn serve_all(&mut self) -> Vec<Waker> {
        std::iter::from_fn(|| self.serve(|_| {})).collect()
    }

    /// Adds a case of a select, and returns its ticket.
    pub(crate) fn enlist(&mut self, selector: &Selector<'_>, payload: P) -> u64 {
        self.join(Waiter {
            waker: selector.waker().clone(),
            claim: Some(selector.claim()),
            payload,
        })
    }

    /// Takes a case out, served or not, and returns its payload.
    pub(crate) fn withdraw(&mut self, ticket: u64) -> Option<P> {
        let waiter = self.waiting.remove(&ticket);
        waiter.map(|waiter| waiter.payload).or_else(|| self.served.remove(&ticket))
    }

    fn join(&mut self, waiter: Waiter<P>) -> u64 {
        self.tickets += 1;
        self.waiting.insert(self.tickets, waiter);
        self.tickets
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
        let ticket = list(&mut state).join(Waiter { waker, claim: None, payload });
        drop(state);

        let collect = || list(&mut self.lock()).served.remove(&ticket);
        caller.park_until(Wait::new(operation), collect).or_else(|error| {
            let withdrawn = list(&mut self.lock()).waiting.remove(&ticket);
            match withdrawn {
                Some(waiter) => Err(Rejected::new(waiter.payload, error)),
                None => Ok(collect().expect("a caller that no longer waits has been served")),
            }
        })
    }
}
