//! How a task enters a kernel and leaves it: admit, retire, release.

use core::num::NonZeroUsize;
use core::ops::Range;

use cokern_asm::Entry;

use super::scheduler::Scheduler;
use super::{Priority, Status, TaskPtr, WaitQueue, waker};
use crate::base::usage;
use crate::inspect::TaskId;
use crate::stack::Stack;

impl Scheduler {
    /// Makes a ready task that calls `entry` with its control block. The caller must alert the host.
    ///
    /// # Safety
    /// `frames` came from the stack's header. `entry` sets `FINISHED` last of all.
    #[inline]
    pub(crate) unsafe fn admit(
        &self,
        stack: Stack,
        frames: Range<*mut u8>,
        mut status: Status,
        entry: Entry,
    ) -> TaskPtr {
        if status.intersects(Status::HIGH | Status::LOW) || stack.header().follower().is_some() {
            status |= Status::SPECIAL;
            self.special.update(|count| count + 1);
            self.pace.allow_direct(false);
        }
        let id = NonZeroUsize::new(self.last_id.get().wrapping_add(1)).unwrap_or(NonZeroUsize::MIN);
        self.last_id.set(id.get());
        self.live.update(|count| count + 1);
        let task = TaskPtr::new(stack, self.home(), TaskId(id), status);
        self.tasks(|tasks| tasks.push_back(task.to_member()));
        // SAFETY: the loop is stopped in `driver` whenever a task runs, and neither it nor the
        // control block moves.
        unsafe { task.context.prepare(frames, &self.driver, entry, task.0.as_ptr().cast()) };
        self.ready.push(task);
        task
    }

    #[inline(always)]
    pub(super) fn has_special(&self) -> bool {
        (usage::PRIORITIES.possible() || usage::FOLLOWERS.possible()) && self.special.get() > 0
    }

    /// Takes a task that has just ended out of the kernel.
    #[inline]
    pub(super) fn retire(&self, task: TaskPtr) {
        self.tasks(|tasks| {
            // SAFETY: every live task is in the list.
            let mut place = unsafe { tasks.cursor_mut_from_ptr(task.0.as_ptr()) };
            place.remove();
            if usage::LISTINGS.possible() && self.bookmark.get() == Some(task) {
                self.bookmark.set(place.get().map(TaskPtr::from));
            }
        });
        self.live.update(|count| count - 1);
        if self.has_special() && task.is(Status::SPECIAL) {
            self.special.update(|count| count - 1);
        }
        if task.is(Status::DETACHED) {
            // SAFETY: it has left its stack, and a detached task drops its own outcome.
            return unsafe { self.release(task) };
        }
        if usage::JOINS.possible()
            && let Some(joiners) = task.joiners.take()
        {
            // SAFETY: the pointer is set only while a waiter borrows the handle.
            unsafe { WaitQueue::notify_all_at(joiners) };
        }
    }

    /// Gives up the reference that the kernel and the join handle share.
    ///
    /// # Safety
    /// The task has ended, its stack is left, its outcome and handle are gone.
    #[cfg_attr(not(target_os = "none"), inline)]
    #[cfg_attr(target_os = "none", inline(never))]
    pub(crate) unsafe fn release(&self, task: TaskPtr) {
        let cacheable = task.is(Status::CACHEABLE) && !self.closing.get();
        // SAFETY: as the caller promises; an unshared control block has no other reference.
        let stack = unsafe {
            if task.is(Status::SHARED) {
                waker::drop_reference(task.0)
            } else {
                Some(Stack::from_raw(task.0.cast()))
            }
        };
        if let Some(stack) = stack.filter(|_| cacheable) {
            self.stacks.keep(stack);
        }
    }
}

impl TaskPtr {
    /// Only for the running task, which is in no queue.
    pub(crate) fn set_priority(self, priority: Priority) {
        let special = priority != Priority::Normal || self.header.follower().is_some();
        let (scheduler, was_special) = (self.scheduler(), self.is(Status::SPECIAL));
        scheduler.special.update(|count| count + usize::from(special) - usize::from(was_special));
        if special {
            scheduler.pace.allow_direct(false);
        }
        self.set(Status::SPECIAL, special);
        usage::PRIORITIES.note();
        self.set(Status::HIGH, priority == Priority::High);
        self.set(Status::LOW, priority == Priority::Low);
    }
}
