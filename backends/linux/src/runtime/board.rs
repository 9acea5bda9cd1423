//! Each core's queues, and who wakes whom.
//!
//! No item may wait while a core that could take it sleeps. So a poster queues and then looks for
//! sleepers, a core announces its sleep and then looks for items, and each has a fence in between.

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

/// The most bound items that a core takes between two polls.
const BATCH: usize = 64;

pub(super) struct Board<T> {
    desks: Box<[Desk<T>]>,
    /// The number of loose items on all desks. A core with nothing to do reads only this.
    loose: AtomicUsize,
}

#[repr(align(128))]
struct Desk<T> {
    queues: Mutex<Queues<T>>,
    /// Whoever clears it, except the core itself, must use the waker.
    asleep: AtomicBool,
    waker: OnceLock<Waker>,
}

struct Queues<T> {
    /// For this core alone.
    bound: VecDeque<T>,
    /// For this core, or a thief.
    loose: VecDeque<T>,
    closed: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Bound,
    Loose,
}

impl<T> Desk<T> {
    fn queues(&self) -> MutexGuard<'_, Queues<T>> {
        self.queues.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether it was asleep.
    fn rouse(&self) -> bool {
        let asleep =
            self.asleep.load(Ordering::Relaxed) && self.asleep.swap(false, Ordering::AcqRel);
        self.waker.get().filter(|_| asleep).map(Waker::wake_by_ref).is_some()
    }
}

impl<T> Board<T> {
    pub(super) fn new(cores: usize) -> Self {
        let desk = |_| {
            let queues = Queues { bound: VecDeque::new(), loose: VecDeque::new(), closed: false };
            Desk {
                queues: Mutex::new(queues),
                asleep: AtomicBool::new(false),
                waker: OnceLock::new(),
            }
        };
        Self { desks: (0..cores).map(desk).collect(), loose: AtomicUsize::new(0) }
    }

    /// Says how to end the sleep of `core`.
    pub(super) fn attend(&self, core: usize, waker: Waker) {
        self.desks[core].waker.get_or_init(|| waker);
    }

    /// Queues the item that `wrap` makes of `value`, or hands `value` back if the board is closed.
    pub(super) fn post<V>(
        &self,
        core: usize,
        kind: Kind,
        value: V,
        wrap: impl FnOnce(V) -> T,
    ) -> Result<(), V> {
        let mut queues = self.desks[core].queues();
        match kind {
            _ if queues.closed => return Err(value),
            Kind::Bound => queues.bound.push_back(wrap(value)),
            Kind::Loose => {
                queues.loose.push_back(wrap(value));
                self.loose.fetch_add(1, Ordering::Relaxed);
            }
        }
        drop(queues);
        match kind {
            // The lock orders this after the core's announcement, or before its last look.
            Kind::Bound => _ = self.desks[core].rouse(),
            Kind::Loose => self.recruit(core),
        }
        Ok(())
    }

    /// Wakes one sleeping core, `first` if possible, if there is a loose item.
    pub(super) fn recruit(&self, first: usize) {
        fence(Ordering::SeqCst);
        if self.loose.load(Ordering::Relaxed) > 0 {
            self.starting_at(first).any(Desk::rouse);
        }
    }

    /// Moves the next bound items of `core` to `batch`. Returns false once the board is closed.
    ///
    /// If it `wants_loose`, it gets one of those too. More could no longer be stolen if it ran for long.
    pub(super) fn collect(&self, core: usize, wants_loose: bool, batch: &mut Vec<T>) -> bool {
        let mut queues = self.desks[core].queues();
        let count = queues.bound.len().min(BATCH);
        batch.extend(queues.bound.drain(..count));
        release_spare(&mut queues.bound);
        batch.extend(wants_loose.then(|| self.take_loose(&mut queues)).flatten());
        !queues.closed
    }

    /// The oldest loose item of the nearest desk that has one.
    pub(super) fn steal(&self, core: usize) -> Option<T> {
        (self.starting_at(core).take_while(|_| self.loose.load(Ordering::Relaxed) > 0))
            .find_map(|desk| self.take_loose(&mut desk.queues()))
    }

    /// Asks for the waker to be used from now on. Fails if there is something to do.
    pub(super) fn fall_asleep(&self, core: usize) -> bool {
        let desk = &self.desks[core];
        desk.asleep.swap(true, Ordering::AcqRel);
        fence(Ordering::SeqCst);
        let queues = desk.queues();
        queues.bound.is_empty() && !queues.closed && self.loose.load(Ordering::Relaxed) == 0
    }

    /// Ends a sleep, or the attempt at one. Should the core have other work now, it must
    /// [`recruit`](Self::recruit), since a poster may be counting on it.
    pub(super) fn wake_up(&self, core: usize) {
        self.desks[core].asleep.swap(false, Ordering::AcqRel);
    }

    /// Refuses further items, and wakes every core. What is queued can still be taken.
    pub(super) fn close(&self) {
        for desk in &self.desks {
            desk.queues().closed = true;
            desk.rouse();
        }
    }

    /// Whether `core` has nothing left to take or to steal.
    pub(super) fn is_empty(&self, core: usize) -> bool {
        self.desks[core].queues().bound.is_empty() && self.loose.load(Ordering::Relaxed) == 0
    }

    /// Takes all that is queued on `core`.
    pub(super) fn drain(&self, core: usize) -> Vec<T> {
        let mut queues = self.desks[core].queues();
        let mut left = Vec::from_iter(queues.bound.drain(..));
        left.extend(std::iter::from_fn(|| self.take_loose(&mut queues)));
        left
    }

    fn take_loose(&self, queues: &mut Queues<T>) -> Option<T> {
        let item = queues.loose.pop_front()?;
        self.loose.fetch_sub(1, Ordering::Relaxed);
        release_spare(&mut queues.loose);
        Some(item)
    }

    fn starting_at(&self, core: usize) -> impl Iterator<Item = &Desk<T>> {
        self.desks[core..].iter().chain(&self.desks[..core])
    }
}

/// Gives back the memory of a burst.
fn release_spare<T>(queue: &mut VecDeque<T>) {
    if queue.is_empty() {
        queue.shrink_to(1024);
    }
}
