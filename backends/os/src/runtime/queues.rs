//! Each core's queue of jobs, with work stealing and wake-ups.
//!
//! No item may wait while a core that could take it sleeps. So `push` queues the item and then
//! checks for sleeping cores, while a core sets `asleep` and then checks for items. A fence between
//! the two steps on each side ensures that at least one sees the other.

#[cfg(all(test, loom))]
mod models;

use std::collections::VecDeque;
#[cfg(not(all(test, loom)))]
use std::sync::{Mutex, MutexGuard, atomic};
use std::sync::{OnceLock, PoisonError};
use std::task::Waker;

use atomic::{AtomicBool, AtomicUsize, Ordering, fence};
#[cfg(all(test, loom))]
use loom::sync::{Mutex, MutexGuard, atomic};

pub(super) struct JobQueues<T> {
    per_core: Box<[CoreQueue<T>]>,
    /// The number of stealable items on all cores, so that an idle core need not lock their queues.
    stealable: AtomicUsize,
}

#[repr(align(128))]
struct CoreQueue<T> {
    items: Mutex<Items<T>>,
    /// Another thread that clears it must then call `waker`.
    asleep: AtomicBool,
    waker: OnceLock<Waker>,
}

struct Items<T> {
    /// Only this core may take these, and it does so even if it has no room for others.
    urgent: VecDeque<T>,
    /// Only this core may take these.
    pinned: VecDeque<T>,
    /// Any idle core may take these.
    stealable: VecDeque<T>,
    closed: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Placement {
    Urgent,
    Pinned,
    Stealable,
}

impl<T> CoreQueue<T> {
    fn items(&self) -> MutexGuard<'_, Items<T>> {
        self.items.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns whether it was asleep.
    fn wake_if_asleep(&self) -> bool {
        let asleep =
            self.asleep.load(Ordering::Relaxed) && self.asleep.swap(false, Ordering::AcqRel);
        self.waker.get().filter(|_| asleep).map(Waker::wake_by_ref).is_some()
    }
}

impl<T> JobQueues<T> {
    pub(super) fn new(cores: usize) -> Self {
        let queue = |_| {
            let (urgent, pinned, stealable) = Default::default();
            let items = Items { urgent, pinned, stealable, closed: false };
            CoreQueue {
                items: Mutex::new(items),
                asleep: AtomicBool::new(false),
                waker: OnceLock::new(),
            }
        };
        Self { per_core: (0..cores).map(queue).collect(), stealable: AtomicUsize::new(0) }
    }

    /// Sets the waker that ends the sleep of `core`.
    pub(super) fn set_waker(&self, core: usize, waker: Waker) {
        self.per_core[core].waker.get_or_init(|| waker);
    }

    /// Queues `wrap(value)`, or hands `value` back if the queues are closed.
    pub(super) fn push<V>(
        &self,
        core: usize,
        placement: Placement,
        value: V,
        wrap: impl FnOnce(V) -> T,
    ) -> Result<(), V> {
        let mut items = self.per_core[core].items();
        match placement {
            _ if items.closed => return Err(value),
            Placement::Urgent => items.urgent.push_back(wrap(value)),
            Placement::Pinned => items.pinned.push_back(wrap(value)),
            Placement::Stealable => {
                items.stealable.push_back(wrap(value));
                self.stealable.fetch_add(1, Ordering::Relaxed);
            }
        }
        drop(items);
        match placement {
            // No fence is needed: `prepare_to_sleep` takes the same lock after it sets `asleep`.
            Placement::Urgent | Placement::Pinned => _ = self.per_core[core].wake_if_asleep(),
            Placement::Stealable => self.wake_thief(core),
        }
        Ok(())
    }

    /// If there is a stealable item, wakes one sleeping core, preferably `first`.
    pub(super) fn wake_thief(&self, first: usize) {
        fence(Ordering::SeqCst);
        if self.stealable.load(Ordering::Relaxed) > 0 {
            self.starting_at(first).any(CoreQueue::wake_if_asleep);
        }
    }

    /// Moves the urgent items of `core`, and up to `room` pinned ones, to `batch`. Returns false once
    /// the queues are closed.
    ///
    /// With any room it also takes one stealable item, so that neither kind starves the other. Only
    /// one, so that other cores can steal the rest if that job runs for long.
    pub(super) fn collect(&self, core: usize, room: usize, batch: &mut Vec<T>) -> bool {
        let mut items = self.per_core[core].items();
        batch.extend(items.urgent.drain(..));
        release_spare(&mut items.urgent);
        let count = items.pinned.len().min(room);
        batch.extend(items.pinned.drain(..count));
        release_spare(&mut items.pinned);
        if room > 0 {
            batch.extend(self.take_stealable(&mut items));
        }
        !items.closed
    }

    /// The oldest stealable item of the first core, counting from `core`, that has one.
    pub(super) fn steal(&self, core: usize) -> Option<T> {
        (self.starting_at(core).take_while(|_| self.stealable.load(Ordering::Relaxed) > 0))
            .find_map(|queue| self.take_stealable(&mut queue.items()))
    }

    /// Marks `core` as asleep, and returns whether it may sleep: false if there is work for it.
    pub(super) fn prepare_to_sleep(&self, core: usize) -> bool {
        let queue = &self.per_core[core];
        queue.asleep.swap(true, Ordering::AcqRel);
        fence(Ordering::SeqCst);
        let items = queue.items();
        let has_own = !items.urgent.is_empty() || !items.pinned.is_empty();
        !has_own && !items.closed && self.stealable.load(Ordering::Relaxed) == 0
    }

    /// Undoes [`prepare_to_sleep`](Self::prepare_to_sleep). A core that then runs other tasks must
    /// call [`wake_thief`](Self::wake_thief), since it may have been woken for a stealable item.
    pub(super) fn end_sleep(&self, core: usize) {
        self.per_core[core].asleep.swap(false, Ordering::AcqRel);
    }

    /// Refuses further items, and wakes every core. What is queued can still be taken.
    pub(super) fn close(&self) {
        for queue in &self.per_core {
            queue.items().closed = true;
            queue.wake_if_asleep();
        }
    }

    /// Whether `core` has no pinned item left, and none to steal.
    pub(super) fn is_empty(&self, core: usize) -> bool {
        self.per_core[core].items().pinned.is_empty() && self.stealable.load(Ordering::Relaxed) == 0
    }

    /// Takes the pinned and stealable items of `core`.
    pub(super) fn drain(&self, core: usize) -> Vec<T> {
        let mut items = self.per_core[core].items();
        let mut left = Vec::from_iter(items.pinned.drain(..));
        left.extend(std::iter::from_fn(|| self.take_stealable(&mut items)));
        left
    }

    fn take_stealable(&self, items: &mut Items<T>) -> Option<T> {
        let item = items.stealable.pop_front()?;
        self.stealable.fetch_sub(1, Ordering::Relaxed);
        release_spare(&mut items.stealable);
        Some(item)
    }

    fn starting_at(&self, core: usize) -> impl Iterator<Item = &CoreQueue<T>> {
        self.per_core[core..].iter().chain(&self.per_core[..core])
    }
}

/// Frees the memory that a burst of jobs left behind.
fn release_spare<T>(queue: &mut VecDeque<T>) {
    if queue.is_empty() {
        queue.shrink_to(1024);
    }
}
