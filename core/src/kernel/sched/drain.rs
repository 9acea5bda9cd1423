//! The state of a drain, and waking the tasks that it concerns.

#![allow(unsafe_code)]

use core::cell::Cell;
use core::hint::cold_path;

use super::{Alerts, Scheduler};
use crate::base::unwind::Defer;
use crate::base::{Instant, usage};
use crate::kernel::block::{TaskPtr, WaiterList};

pub(super) struct Drain {
    has_begun: Cell<bool>,
    /// The number of tasks in `Cx::drain`, which do not wait for each other.
    callers: Cell<u32>,
    /// Until it begins, the selects that wait for that. Afterwards, the tasks in `Cx::drain`.
    waiters: WaiterList,
}

impl Drain {
    pub(super) const fn new() -> Self {
        Self { has_begun: Cell::new(false), callers: Cell::new(0), waiters: WaiterList::new() }
    }
}

impl Scheduler {
    #[inline(always)]
    pub(crate) fn is_draining(&self) -> bool {
        usage::DRAINS.possible() && self.drain.has_begun.get()
    }

    /// Its waiters have no slot.
    pub(crate) fn drain_waiters(&self) -> &WaiterList {
        &self.drain.waiters
    }

    pub(in crate::kernel) fn begin_drain(&self) {
        usage::DRAINS.note();
        if self.drain.has_begun.replace(true) {
            return;
        }
        self.tasks(|tasks| {
            for task in tasks.iter().filter(|task| task.awaits_work()).map(TaskPtr::from) {
                // SAFETY: the task is alive, and is out of the set before its deadline changes.
                unsafe {
                    self.sleepers(|sleepers| sleepers.remove(task.as_raw()));
                    task.set_deadline(Instant::ZERO);
                }
                self.make_ready(task);
            }
        });
        Alerts::after(|alerts| {
            alerts.wake_all(&self.drain.waiters);
            alerts.add(self);
        });
    }

    /// Lets a drain interrupt the running task, and returns the deadline which that would replace.
    #[inline(always)]
    pub(in crate::kernel) fn start_awaiting_work(&self) -> Instant {
        self.current.get().map_or(Instant::NEVER, |task| {
            task.set_awaits_work(true);
            task.deadline()
        })
    }

    /// Undoes that, and the interruption if there has been one.
    #[inline(always)]
    pub(in crate::kernel) fn stop_awaiting_work(&self, deadline: Instant) {
        let Some(task) = self.current.get() else { return };
        if self.has_drain_interrupted(task) {
            cold_path();
            // SAFETY: a running task is not in the sleep set.
            unsafe { task.set_deadline(deadline) };
            task.set_interrupted(false);
        }
        task.set_awaits_work(false);
    }

    /// Whether a drain has made `task`'s deadline pass, to end its wait for new work.
    #[inline(always)]
    pub(super) fn has_drain_interrupted(&self, task: TaskPtr) -> bool {
        self.is_draining() && task.awaits_work()
    }

    /// Runs `wait`, during which the drain does not wait for the calling task.
    pub(in crate::kernel) fn as_drain_caller<T>(&self, wait: impl FnOnce() -> T) -> T {
        self.drain.callers.update(|count| count + 1);
        let _leave = Defer(|| self.drain.callers.update(|count| count - 1));
        wait()
    }

    /// Wakes the tasks in `Cx::drain` if no other is left. The loop calls it after each round, which
    /// costs less than a check at the end of each task.
    #[inline(always)]
    pub(super) fn check_drain(&self) {
        if self.is_draining() && self.live.get() <= self.drain.callers.get() as usize {
            cold_path();
            Alerts::after(|alerts| alerts.wake_all(&self.drain.waiters));
        }
    }
}
