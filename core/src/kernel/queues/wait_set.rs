//! The wait set: waiters by source, in a red-black tree.
//!
//! Within a source they are grouped by interest, so no operation visits waiters that it does not
//! wake, and within a group they are in arrival order.

#![allow(unsafe_code)]

use core::cell::Cell;

use intrusive_collections::rbtree::Cursor;
use intrusive_collections::{Bound, KeyAdapter, RBTree, RBTreeLink, UnsafeRef, intrusive_adapter};

use crate::poller::{Interest, Source, Watch};

/// One wait of an `O` on one source.
pub(crate) struct Entry<O> {
    link: RBTreeLink,
    source: Source,
    interest: Interest,
    token: Cell<u64>,
    /// Whom to wake when it fires.
    owner: Cell<Option<O>>,
    /// Not empty once it has fired.
    ready: Cell<Interest>,
    /// Others stayed behind when it fired, and their watch has to be renewed.
    left_others: Cell<bool>,
}

impl<O> Entry<O> {
    #[inline]
    pub(in crate::kernel) const fn new(source: Source, interest: Interest) -> Self {
        Self {
            link: RBTreeLink::new(),
            source,
            interest,
            token: Cell::new(0),
            owner: Cell::new(None),
            ready: Cell::new(Interest::empty()),
            left_others: Cell::new(false),
        }
    }

    pub(in crate::kernel) fn source(&self) -> &Source {
        &self.source
    }

    pub(in crate::kernel) fn interest(&self) -> Interest {
        self.interest
    }

    pub(in crate::kernel) fn ready(&self) -> Interest {
        self.ready.get()
    }

    pub(in crate::kernel) fn set_owner(&self, owner: Option<O>) {
        self.owner.set(owner);
    }
}

intrusive_adapter!(BySource<O> = UnsafeRef<Entry<O>>: Entry<O> { link => RBTreeLink });

impl<O> KeyAdapter<'_> for BySource<O> {
    type Key = (Source, Interest);

    #[inline]
    fn get_key(&self, entry: &Entry<O>) -> Self::Key {
        (entry.source, entry.interest)
    }
}

/// What the poller must be told after a waiter has left.
#[derive(Debug, PartialEq, Eq)]
pub(in crate::kernel) enum Change {
    Nothing,
    Unwatch,
    Watch(Watch),
}

pub(crate) struct WaitSet<O> {
    tree: RBTree<BySource<O>>,
    last_token: u64,
}

impl<O: Copy> WaitSet<O> {
    pub(in crate::kernel) const fn new() -> Self {
        Self { tree: RBTree::new(BySource::NEW), last_token: 0 }
    }

    pub(in crate::kernel) fn is_empty(&self) -> bool {
        self.tree.is_empty()
    }

    /// Adds a waiter, and returns the watch that its source now needs.
    ///
    /// # Safety
    /// `entry` is not in the set, and stays in place until [`WaitSet::remove`].
    pub(in crate::kernel) unsafe fn insert(&mut self, entry: &Entry<O>) -> Watch {
        self.last_token += 1;
        entry.token.set(self.last_token);
        entry.ready.set(Interest::empty());
        // SAFETY: as the caller promises.
        let cursor = self.tree.insert(unsafe { UnsafeRef::from_raw(entry) });
        let shares = |other: Cursor<'_, _>| {
            other.get().is_some_and(|other: &Entry<O>| other.source == entry.source)
        };
        let alone = !shares(cursor.peek_prev()) && !shares(cursor.peek_next());
        let interest = if alone { entry.interest } else { self.interest_in(entry.source) };
        Watch::new(entry.source, interest, self.last_token)
    }

    /// Ends a wait, whether or not it has fired.
    ///
    /// # Safety
    /// `entry` was inserted into this set.
    pub(in crate::kernel) unsafe fn remove(&mut self, entry: &Entry<O>) -> Change {
        let fired = !entry.link.is_linked();
        if !fired {
            // SAFETY: it is still in the tree.
            unsafe { self.tree.cursor_mut_from_ptr(entry) }.remove();
        } else if !entry.left_others.take() {
            return Change::Nothing;
        }
        match self.interest_in(entry.source) {
            interest if interest.is_empty() && fired => Change::Nothing,
            interest if interest.is_empty() => Change::Unwatch,
            interest => {
                self.last_token += 1;
                Change::Watch(Watch::new(entry.source, interest, self.last_token))
            }
        }
    }

    /// Takes out the waiters that an event is for, and passes their owners to `wake`. Returns
    /// whether there were any.
    pub(in crate::kernel) fn fire(
        &mut self,
        watch: Watch,
        ready: Interest,
        mut wake: impl FnMut(O),
    ) -> bool {
        // Even a report that suits no waiter has used the watch up, so one has to wake and renew it.
        let ready = if ready.intersects(watch.interest()) { ready } else { watch.interest() };
        let (mut last_fired, mut others) = (None, false);
        let mut cursor =
            self.tree.lower_bound_mut(Bound::Included(&(watch.source(), Interest::empty())));
        while let Some(entry) = cursor.get().filter(|entry| entry.source == watch.source()) {
            if entry.interest.intersects(ready) && entry.token.get() <= watch.token() {
                entry.ready.set(entry.interest & ready);
                entry.owner.get().map(&mut wake);
                last_fired = cursor.remove();
            } else {
                others = true;
                let group = (entry.source, entry.interest);
                cursor = self.tree.lower_bound_mut(Bound::Excluded(&group));
            }
        }
        last_fired.inspect(|entry| entry.left_others.set(others)).is_some()
    }

    fn interest_in(&self, source: Source) -> Interest {
        let (mut all, mut group) = (Interest::empty(), Interest::empty());
        while let Some(next) = self.tree.lower_bound(Bound::Excluded(&(source, group))).get()
            && next.source == source
        {
            group = next.interest;
            all |= group;
        }
        all
    }
}

#[cfg(any(test, fuzzing))]
#[cfg_attr(not(fuzzing), allow(unreachable_pub))]
pub(super) mod model;
