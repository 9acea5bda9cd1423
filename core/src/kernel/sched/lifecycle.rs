//! How a task enters a kernel and leaves it: admit, retire, release.

#![allow(unsafe_code)]

use core::num::NonZeroUsize;
use core::ops::Range;

use cokern_asm::Entry;
use intrusive_collections::UnsafeRef;

use super::{Alerts, Scheduler};
use crate::base::usage;
use crate::inspect::TaskId;
use crate::kernel::block::{Block, Priority, TaskPtr};

impl Scheduler {
    /// Makes a ready task that calls `entry` with its control block. The caller has to alert the host.
    ///
    /// # Safety
    /// `frames` came from the block's header, and `entry` calls `finish` last of all. The block is
    /// `reusable` only if it came from the kernel's cache.
    #[inline]
    pub(crate) unsafe fn admit(
        &self,
        block: Block,
        frames: Range<*mut u8>,
        priority: Priority,
        reusable: bool,
        entry: Entry,
    ) -> TaskPtr {
        if priority != Priority::Normal || block.header().switching_guard().is_some() {
            self.add_need_for_loop();
        }
        let id = NonZeroUsize::new(self.last_id.get().wrapping_add(1)).unwrap_or(NonZeroUsize::MIN);
        self.last_id.set(id.get());
        self.live.update(|count| count + 1);
        // SAFETY: the task is new, so it is in no list, and `retire` takes it out. The loop is saved
        // in `event_loop` whenever a task runs, and neither that nor the control block moves.
        unsafe {
            let task = TaskPtr::new(block, self.inbox_pointer(), TaskId(id), priority, reusable);
            self.tasks(|tasks| tasks.push_back(UnsafeRef::from_raw(task.as_raw().as_ptr())));
            task.context().prepare(frames, &self.event_loop, entry, task.as_raw().as_ptr().cast());
            self.ready.push(task);
            task
        }
    }

    #[inline(always)]
    fn add_need_for_loop(&self) {
        self.need_loop.update(|count| count + 1);
        self.pace.allow_direct(false);
    }

    #[inline(always)]
    pub(super) fn any_needs_loop(&self) -> bool {
        (usage::PRIORITIES.possible() || usage::SWITCHING_GUARDS.possible())
            && self.need_loop.get() > 0
    }

    pub(crate) fn count_failure(&self) {
        self.failed.update(|count| count.wrapping_add(1));
    }

    /// Takes a task out of the kernel.
    ///
    /// # Safety
    /// It has just finished, and has left its stack.
    #[inline]
    pub(super) unsafe fn retire(&self, task: TaskPtr) {
        self.tasks(|tasks| {
            // SAFETY: every live task is in the list.
            let mut place = unsafe { tasks.cursor_mut_from_ptr(task.as_raw().as_ptr()) };
            place.remove();
            if usage::LISTINGS.possible() && self.bookmark.get() == Some(task) {
                self.bookmark.set(place.get().map(TaskPtr::from));
            }
        });
        self.live.update(|count| count - 1);
        if self.any_needs_loop() && task.needs_loop() {
            self.need_loop.update(|count| count - 1);
        }
        // SAFETY: a detached task has dropped its own outcome. The list of joiners is valid until
        // user code runs, which is only after they have all been woken.
        unsafe {
            if task.is_detached() {
                self.release(task);
            } else if usage::JOINS.possible()
                && let Some(joiners) = task.replace_joiners(None)
            {
                Alerts::after(|alerts| alerts.wake_all(joiners.as_ref()));
            }
        }
    }

    /// Gives up the reference that the kernel and the join handle share.
    ///
    /// # Safety
    /// The task has been retired, and its outcome and handle are gone.
    #[cfg_attr(not(bare_metal), inline(always))]
    #[cfg_attr(bare_metal, inline(never))]
    pub(crate) unsafe fn release(&self, task: TaskPtr) {
        let reusable = task.is_reusable() && !self.closing.get();
        // SAFETY: as the caller promises.
        if let Some(block) = unsafe { task.release() }.filter(|_| reusable) {
            self.stacks.keep(block);
        }
    }
}

impl TaskPtr {
    /// It counts from when the task next becomes ready.
    pub(crate) fn set_priority(self, priority: Priority) {
        usage::PRIORITIES.note();
        self.scheduler().need_loop.update(|count| count - usize::from(self.needs_loop()));
        self.reprioritize(priority);
        if self.needs_loop() {
            self.scheduler().add_need_for_loop();
        }
    }
}
