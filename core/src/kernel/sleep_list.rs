//! The sleep set of microcontrollers: a list sorted by deadline, ties in arrival order.
//!
//! They have few tasks, and the tree would cost a kilobyte of flash and two words a task.

use core::cell::Cell;
use core::ptr::NonNull;

use super::TaskPtr;
use super::control_block::Task;
use crate::base::Instant;

pub(super) type Link = Cell<Option<TaskPtr>>;

/// It has the methods and the rules of `SleepSet`.
pub(super) struct SleepList(Link);

impl SleepList {
    pub(super) const fn new() -> Self {
        Self(Cell::new(None))
    }

    /// The link to the first sleeper that passes `test`, or else the last link.
    fn find(&self, test: impl Fn(TaskPtr) -> bool) -> &Link {
        let mut link = &self.0;
        while let Some(task) = link.get().filter(|task| !test(*task)) {
            // SAFETY: sleepers are alive while they are in the list.
            link = &unsafe { task.0.as_ref() }.timer_link;
        }
        link
    }

    pub(super) unsafe fn insert(&mut self, sleeper: NonNull<Task>) {
        let sleeper = TaskPtr(sleeper);
        let link = self.find(|other| other.deadline > sleeper.deadline);
        sleeper.timer_link.set(link.replace(Some(sleeper)));
    }

    pub(super) unsafe fn remove(&mut self, sleeper: NonNull<Task>) {
        let link = self.find(|other| other.0 == sleeper);
        link.update(|found| found?.timer_link.get());
    }

    pub(super) fn next_deadline(&self) -> Instant {
        self.0.get().map_or(Instant::NEVER, |first| first.deadline.get())
    }

    pub(super) fn pop_due(&mut self, now: Instant) -> Option<NonNull<Task>> {
        let first = self.0.get().filter(|first| first.deadline.get() <= now)?;
        self.0.set(first.timer_link.get());
        Some(first.0)
    }
}
