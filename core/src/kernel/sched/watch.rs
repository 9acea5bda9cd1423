//! The other tasks' part in watching a measured stack: see `stack/watch.rs`.

use super::Scheduler;
use crate::base::depth;
use crate::kernel::block::{TaskList, TaskPtr};

impl TaskPtr {
    /// A checksum of the unused stack of the other tasks. Only for the running task.
    #[inline(never)]
    pub(crate) fn sum_of_neighbours(self) -> u32 {
        self.scheduler().tasks(|tasks: &mut TaskList| {
            let others = tasks.iter().map(TaskPtr::from).filter(|other| *other != self);
            others.fold(0, |sum: u32, other| sum.wrapping_add(self.sum_of(other)))
        })
    }

    #[inline(always)]
    fn sum_of(self, other: Self) -> u32 {
        self.header().sum_of_unused(other.header().innermost(), other.context().stack_pointer())
    }

    /// The most bytes of its stack ever in use, if it is measured. The present turn counts.
    pub(crate) fn high_water_mark(self) -> Option<usize> {
        let is_current = || !self.is_finished() && self.scheduler().current.get() == Some(self);
        if self.header().is_watched() && is_current() {
            self.header().review_turn(self.sum_of_neighbours());
        }
        self.header().high_water_mark()
    }
}

impl Scheduler {
    /// Keeps a task that has just been admitted from being taken for damage by the running one.
    #[inline(always)]
    pub(super) fn watch_new(&self, task: TaskPtr) {
        if depth::is_tracked()
            && let Some(running) =
                self.current.get().filter(|running| running.header().is_watched())
        {
            running.header().add_to_turn(running.sum_of(task));
        }
    }
}
