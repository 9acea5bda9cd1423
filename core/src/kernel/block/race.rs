//! Deciding which case of a waiting `select` happens.

use core::cell::Cell;
use core::ptr::NonNull;
#[cfg(feature = "std")]
use std::{
    cell::OnceCell,
    sync::Arc,
    sync::atomic::{AtomicUsize, Ordering},
};

use super::Waiter;

/// Shared by the waiters that a `select` has in several lists. The first to be notified is recorded
/// here, and the lists then skip the others.
#[derive(Default)]
pub(crate) struct Race {
    waiter: Cell<Option<NonNull<Waiter>>>,
    /// Made with the first [`Claim`], so that a select within one thread needs no atomic.
    #[cfg(feature = "std")]
    shared: OnceCell<Arc<AtomicUsize>>,
}

/// The values of `Race::shared` that are not the index of a case.
#[cfg(feature = "std")]
const OPEN: usize = usize::MAX;
#[cfg(feature = "std")]
const CLOSED: usize = usize::MAX - 1;

// `Relaxed` is enough: what a winner hands over is under the lock of its channel.
#[cfg(feature = "std")]
fn decide(shared: &AtomicUsize, outcome: usize) -> bool {
    shared.compare_exchange(OPEN, outcome, Ordering::Relaxed, Ordering::Relaxed).is_ok()
}

impl Race {
    /// The waiter on this thread that has won.
    #[inline(always)]
    pub(crate) fn waiter(&self) -> Option<NonNull<Waiter>> {
        self.waiter.get()
    }

    #[inline(always)]
    pub(crate) fn is_open(&self) -> bool {
        #[cfg(feature = "std")]
        if let Some(shared) = self.shared.get() {
            return shared.load(Ordering::Relaxed) == OPEN;
        }
        self.waiter.get().is_none()
    }

    /// Makes `waiter` the winner, unless there is one.
    // Out of line, to keep every other wake small enough to be inlined.
    #[cfg_attr(feature = "std", cold, inline(never))]
    #[cfg_attr(not(feature = "std"), inline(always))]
    pub(super) fn try_win(&self, waiter: &Waiter) -> bool {
        let won = self.waiter.get().is_none() && self.close();
        if won {
            self.waiter.set(Some(NonNull::from(waiter)));
        }
        won
    }

    /// Makes every later claim fail. Returns false if it comes too late for that.
    #[inline(always)]
    pub(crate) fn close(&self) -> bool {
        #[cfg(feature = "std")]
        if let Some(shared) = self.shared.get() {
            return decide(shared, CLOSED);
        }
        true
    }

    /// The index of the case whose claim has won.
    #[inline(always)]
    pub(crate) fn claimed(&self) -> Option<usize> {
        #[cfg(feature = "std")]
        if let Some(shared) = self.shared.get() {
            return Some(shared.load(Ordering::Relaxed)).filter(|&index| index < CLOSED);
        }
        None
    }

    #[cfg(feature = "std")]
    pub(crate) fn claim(&self, index: usize) -> Claim {
        let state = if self.waiter.get().is_none() { OPEN } else { CLOSED };
        Claim { shared: Arc::clone(self.shared.get_or_init(|| Arc::new(state.into()))), index }
    }
}

/// Lets any thread decide a waiting select in favour of one case.
#[cfg(feature = "std")]
#[derive(Debug)]
pub struct Claim {
    shared: Arc<AtomicUsize>,
    index: usize,
}

#[cfg(feature = "std")]
impl Claim {
    /// Makes this case the one that happens, unless the select is over. On success the caller
    /// completes the case, under a lock that its `withdraw` takes too, and wakes the task.
    pub fn try_win(&self) -> bool {
        decide(&self.shared, self.index)
    }

    /// Whether the select still waits.
    pub fn is_open(&self) -> bool {
        self.shared.load(Ordering::Relaxed) == OPEN
    }

    /// Whether both are cases of one select, which cannot serve each other.
    pub fn is_rival_of(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.shared, &other.shared)
    }
}
