//! The sleep set: sleepers by deadline, ties in arrival order.
//!
//! It is a red-black tree with its minimum cached. The last few arrivals wait in a buffer in front
//! of it, because most timeouts are cancelled soon, and so never pay for the tree.

#![allow(unsafe_code)]

use core::ptr::NonNull;

use intrusive_collections::rbtree::LinkOps;
use intrusive_collections::{Adapter, DefaultPointerOps, KeyAdapter, RBTree, UnsafeRef};

use crate::base::Instant;

const RECENT: usize = 4;

/// A sleeper's deadline must not change, nor the sleeper move, while it is in the set.
pub(crate) struct SleepSet<T, A: Adapter<LinkOps = LinkOps>> {
    tree: RBTree<A>,
    first_in_tree: Option<NonNull<T>>,
    /// Oldest first, and all newer than those in the tree.
    recent: [Option<NonNull<T>>; RECENT],
}

/// The adapter finds the link and the deadline in a `T`.
impl<T, A> SleepSet<T, A>
where
    A: Adapter<LinkOps = LinkOps, PointerOps = DefaultPointerOps<UnsafeRef<T>>> + Default,
    A: for<'a> KeyAdapter<'a, Key = Instant>,
{
    pub(in crate::kernel) const fn new(adapter: A) -> Self {
        Self { tree: RBTree::new(adapter), first_in_tree: None, recent: [None; RECENT] }
    }

    fn deadline(sleeper: NonNull<T>) -> Instant {
        // SAFETY: sleepers are alive while they are in the set.
        A::default().get_key(unsafe { sleeper.as_ref() })
    }

    /// # Safety
    /// `sleeper` is not in the set, and stays alive until it is removed or popped.
    #[inline]
    pub(in crate::kernel) unsafe fn insert(&mut self, sleeper: NonNull<T>) {
        if self.recent[RECENT - 1].is_some() {
            self.settle_oldest();
        }
        if let Some(free) = self.recent.iter_mut().find(|place| place.is_none()) {
            *free = Some(sleeper);
        }
    }

    /// Takes `sleeper` out, if it is still in.
    ///
    /// # Safety
    /// `sleeper` is alive, and in no other set.
    #[inline]
    pub(in crate::kernel) unsafe fn remove(&mut self, sleeper: NonNull<T>) {
        if let Some(index) = self.recent.iter().position(|&place| place == Some(sleeper)) {
            self.take_recent(index);
        // SAFETY: as the caller promises.
        } else if unsafe { A::default().get_link(sleeper.as_ptr()).as_ref() }.is_linked() {
            self.remove_from_tree(sleeper);
        }
    }

    pub(in crate::kernel) fn next_deadline(&self) -> Instant {
        let in_tree = self.first_in_tree.map_or(Instant::NEVER, Self::deadline);
        self.recent.iter().map_while(|&place| place).map(Self::deadline).fold(in_tree, Instant::min)
    }

    /// Takes out the first sleeper, if it is due at `now`, which is not `NEVER`.
    pub(in crate::kernel) fn pop_due(&mut self, now: Instant) -> Option<NonNull<T>> {
        if self.next_deadline() > now {
            return None;
        }
        while self.recent[0].is_some() {
            self.settle_oldest();
        }
        let first = self.first_in_tree?;
        self.remove_from_tree(first);
        Some(first)
    }

    #[inline]
    fn take_recent(&mut self, index: usize) -> Option<NonNull<T>> {
        let mut carried = None;
        for place in self.recent.iter_mut().skip(index).rev() {
            carried = core::mem::replace(place, carried);
        }
        carried
    }

    fn settle_oldest(&mut self) {
        let Some(sleeper) = self.take_recent(0) else { return };
        if self.first_in_tree.is_none_or(|first| Self::deadline(sleeper) < Self::deadline(first)) {
            self.first_in_tree = Some(sleeper);
        }
        // SAFETY: it stays alive while in the set. The tree puts it after its equals.
        self.tree.insert(unsafe { UnsafeRef::from_raw(sleeper.as_ptr()) });
    }

    fn remove_from_tree(&mut self, sleeper: NonNull<T>) {
        // SAFETY: both callers have seen that it is in the tree.
        let mut cursor = unsafe { self.tree.cursor_mut_from_ptr(sleeper.as_ptr()) };
        cursor.remove();
        if self.first_in_tree == Some(sleeper) {
            self.first_in_tree = cursor.get_ptr();
        }
    }
}

#[cfg(any(test, fuzzing))]
#[cfg_attr(not(fuzzing), allow(unreachable_pub))]
pub(super) mod model;
