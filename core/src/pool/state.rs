//! What a pool's handles and workers share, and who is admitted.

use core::cell::Cell;

use super::builder::Settings;
use super::record::{Queue, Spares};
use super::worker_set::WorkerSet;
use crate::base::{Error, Result};
use crate::kernel::{Alerts, Cx, Priority, Ranked, SlotQueue, Wait, WaitQueue};

/// There are at least as many workers as unfinished jobs, so a job that blocks holds up no other.
/// Few of them are awake: while jobs are queued, it is enough that one is `looking`.
pub(super) struct State {
    pub(super) cx: Cx,
    pub(super) settings: Settings,
    pub(super) capacity: Cell<usize>,
    pub(super) closed: Cell<bool>,
    /// The number of `Pool`s.
    pub(super) handles: Cell<usize>,

    /// Unfinished jobs, and submitters that have been let in but have yet to queue theirs.
    pub(super) admitted: Cell<usize>,
    pub(super) waiting: Cell<usize>,
    /// One that is notified with an empty slot has been dismissed by a close.
    submitters: Ranked<SlotQueue<()>>,

    pub(super) unfinished: Cell<usize>,
    pub(super) queue: Queue,
    pub(super) spares: Spares,

    pub(super) workers: Cell<usize>,
    /// Workers that will look at the queue before they block.
    pub(super) looking: Cell<usize>,
    pub(super) resting: WaitQueue,
    pub(super) worker_set: WorkerSet,
    /// Notified when the last job has finished, and when the last worker has left.
    pub(super) watchers: WaitQueue,
    /// Goes up when the pool becomes empty, so that a task in `Pool::wait` notices even if new jobs
    /// arrive before it runs.
    pub(super) times_drained: Cell<usize>,
}

impl State {
    pub(super) fn new(cx: &Cx, settings: Settings, capacity: usize, spares: Spares) -> Self {
        Self {
            cx: cx.clone(),
            settings,
            capacity: Cell::new(capacity),
            closed: Cell::new(false),
            handles: Cell::new(1),
            admitted: Cell::new(0),
            waiting: Cell::new(0),
            submitters: Ranked::default(),
            unfinished: Cell::new(0),
            queue: Queue::default(),
            spares,
            workers: Cell::new(0),
            looking: Cell::new(0),
            resting: WaitQueue::new(),
            worker_set: WorkerSet::default(),
            watchers: WaitQueue::new(),
            times_drained: Cell::new(0),
        }
    }

    /// Submitters wait only while the pool is full, so this overtakes none.
    #[inline]
    pub(super) fn try_admit(&self) -> Result<()> {
        if self.closed.get() {
            return Err(Error::Closed);
        }
        if self.admitted.get() >= self.capacity.get() {
            return Err(Error::WouldBlock);
        }
        self.admitted.update(|count| count + 1);
        Ok(())
    }

    /// Fails if the caller is part of one of this pool's jobs, which could be waiting for itself.
    pub(super) fn check_outsider(&self, cx: &Cx) -> Result<()> {
        let inside = *cx == self.cx && self.worker_set.has_caller(cx)?;
        if inside { Err(Error::WouldBlock) } else { Ok(()) }
    }

    pub(super) fn wait_for_room(&self, cx: &Cx, priority: Priority, wait: &Wait<'_>) -> Result<()> {
        self.check_outsider(cx)?;
        if self.waiting.get() >= self.settings.max_waiting {
            return Err(Error::Full);
        }
        self.waiting.update(|count| count + 1);
        let admission = Cell::new(None);
        let waited = self.submitters.of(priority).wait(cx, wait, &admission);
        waited.inspect_err(|_| self.waiting.update(|count| count - 1))?;
        admission.get().ok_or(Error::Closed)
    }

    /// Ends one admission.
    #[cfg_attr(not(bare_metal), inline(always))]
    #[cfg_attr(bare_metal, inline)]
    pub(super) fn release(&self, alerts: &mut Alerts) {
        self.admitted.update(|count| count - 1);
        if self.waiting.get() > 0 {
            self.admit_waiting(alerts);
        }
        if self.admitted.get() == 0 && !self.watchers.is_empty() {
            self.times_drained.update(|count| count.wrapping_add(1));
            self.watchers.grant_all(alerts);
        }
    }

    pub(super) fn admit_waiting(&self, alerts: &mut Alerts) {
        while self.admitted.get() < self.capacity.get()
            && self.submitters.serve(|queue| queue.give((), alerts).ok()).is_some()
        {
            self.waiting.update(|count| count - 1);
            self.admitted.update(|count| count + 1);
        }
    }

    pub(super) fn close(&self) {
        self.closed.set(true);
        self.waiting.set(0);
        Alerts::after(|alerts| {
            self.submitters.iter().for_each(|queue| queue.dismiss(alerts));
            while self.wake_idle_worker(alerts) {}
        });
    }
}
