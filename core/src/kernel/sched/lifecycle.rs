//! How a task enters a kernel and leaves it: admit, start, retire, release.

#![allow(unsafe_code)]

use core::num::NonZeroUsize;
use core::ops::Range;

use cokern_asm::Entry;
use intrusive_collections::UnsafeRef;

use super::{Alerts, Scheduler};
use crate::base::usage;
use crate::inspect::TaskId;
use crate::kernel::block::{Joiners, Priority, TaskPtr};
use crate::stack::Block;

impl Scheduler {
    /// Makes a ready task that calls `entry` with its control block. The caller has to alert the embedder.
    ///
    /// # Safety
    /// `frames` came from the block's header, and `entry` calls `finish` last of all. A block with no
    /// stack came from this kernel.
    #[cfg_attr(not(bare_metal), inline(always))]
    #[cfg_attr(bare_metal, inline)]
    pub(crate) unsafe fn admit(
        &self,
        block: Block,
        frames: Range<*mut u8>,
        priority: Priority,
        entry: Entry,
    ) -> TaskPtr {
        let has_stack = block.header().has_stack();
        let id = NonZeroUsize::new(self.last_id.get().wrapping_add(1)).unwrap_or(NonZeroUsize::MIN);
        self.last_id.set(id.get());
        self.live.update(|count| count + 1);
        // SAFETY: the task is new, so it is in no list, and `retire` takes it out.
        unsafe {
            let task = TaskPtr::new(block, self.inbox_pointer(), TaskId(id), priority, entry);
            self.tasks(|tasks| tasks.push_back(UnsafeRef::from_raw(task.as_raw().as_ptr())));
            if has_stack {
                self.prepare(task, frames, entry);
                self.watch_new(task);
                #[cfg(feature = "libc")]
                if !task.header().may_discard() {
                    self.trimming.exempt(task);
                }
            }
            self.count_need_for_loop(task);
            self.enqueue(task);
            task
        }
    }

    /// Whether `task` rules out direct hand-overs. On firmware a priority does: an interrupt may wake
    /// the task at any moment, and only the loop looks in the inbox.
    #[inline(always)]
    pub(super) fn needs_loop(&self, task: TaskPtr) -> bool {
        self.stacks.guard_needs_loop(task.header()) || cfg!(bare_metal) && task.has_priority()
    }

    #[inline(always)]
    fn count_need_for_loop(&self, task: TaskPtr) {
        if self.needs_loop(task) {
            self.need_loop.update(|count| count + 1);
            self.pace.allow_direct(false);
        }
    }

    /// # Safety
    /// `task` has not run, and `frames` are its own.
    #[inline(always)]
    unsafe fn prepare(&self, task: TaskPtr, frames: Range<*mut u8>, entry: Entry) {
        let data = task.as_raw().as_ptr().cast();
        // SAFETY: the loop is saved in `event_loop` whenever a task runs, and neither that nor the
        // control block moves.
        unsafe { task.header().prepare(task.context(), frames, &self.event_loop, entry, data) };
    }

    /// Gives `task` its stack, unless it has one. Only the loop may: it can take system calls, which
    /// need more room than a task may have left.
    #[inline(always)]
    pub(super) fn start(&self, _task: TaskPtr) {
        #[cfg(feature = "libc")]
        if !_task.header().has_stack() {
            // SAFETY: a live task with no stack has not run, and was promised one.
            unsafe {
                self.stacks.cache.bind(_task.header());
                self.prepare(_task, _task.header().whole_stack(), _task.entry());
            }
        }
    }

    /// [`Scheduler::start`] in a hand-over, which only a warm stack allows. Returns whether it did.
    ///
    /// # Safety
    /// `task` is live, and has no stack.
    #[cfg(feature = "libc")]
    #[inline(always)]
    pub(super) unsafe fn start_warm(&self, task: TaskPtr) -> bool {
        // SAFETY: as in `start`.
        unsafe {
            let bound = self.stacks.cache.bind_warm(task.header());
            if bound {
                self.prepare(task, task.header().whole_stack(), task.entry());
            }
            bound
        }
    }

    pub(crate) fn count_failure(&self) {
        self.failed.update(|count| count.wrapping_add(1));
    }

    /// Takes a task out of the kernel.
    ///
    /// # Safety
    /// It has just finished, and has left its stack.
    #[cfg_attr(not(bare_metal), inline(always))]
    #[cfg_attr(bare_metal, inline)]
    pub(super) unsafe fn retire(&self, task: TaskPtr) {
        self.tasks(|tasks| {
            // SAFETY: every live task is in the list.
            let mut place = unsafe { tasks.cursor_mut_from_ptr(task.as_raw().as_ptr()) };
            place.remove();
            if usage::LISTINGS.possible() && self.bookmark.get() == Some(task) {
                self.bookmark.set(place.get().map(TaskPtr::from));
            }
            #[cfg(feature = "libc")]
            if task.was_swept() | !task.may_trim() {
                // SAFETY: it is ours.
                unsafe { self.trimming.remove(task, place.peek_prev().get().map(TaskPtr::from)) };
            }
        });
        self.live.update(|count| count - 1);
        // SAFETY: it has no frames.
        unsafe { self.leave_stack(task) };
        // SAFETY: a detached task has dropped its own outcome. The list of joiners is valid until
        // user code runs, which is only after they have all been woken.
        unsafe {
            if task.is_detached() {
                self.release_block(task, true);
            } else if usage::JOINS.possible()
                && let Some(joiners) = task.take_joiners()
            {
                let mut alerts = Alerts::default();
                match joiners {
                    Joiners::One(joiner) => alerts.wake(joiner),
                    Joiners::Many(waiters) => alerts.wake_all(waiters),
                }
                alerts.send();
            }
        }
    }

    /// Takes back as much of an ended task's stack as it can. The area may be needed for long yet.
    #[inline(always)]
    unsafe fn leave_stack(&self, task: TaskPtr) {
        #[cfg(feature = "libc")]
        if !task.header().has_area_on_stack() {
            // SAFETY: the caller has seen the task end.
            return unsafe { self.stacks.cache.unbind(task.header()) };
        } else if task.may_linger() {
            // SAFETY: as above.
            unsafe { task.header().discard_frames() };
        }
        if self.needs_loop(task) {
            self.need_loop.update(|count| count - 1);
        }
    }

    /// Gives up the reference that the kernel and the join handle share.
    ///
    /// # Safety
    /// The task has been retired, and its outcome and handle are gone.
    #[inline(always)]
    pub(crate) unsafe fn release(&self, task: TaskPtr) {
        // The embedder may release any number while the kernel is not running, or is gone.
        let may_cache = cfg!(feature = "libc") && self.current.get().is_some();
        // SAFETY: as the caller promises.
        unsafe { self.release_block(task, may_cache) }
    }

    #[cfg_attr(not(bare_metal), inline(always))]
    #[cfg_attr(bare_metal, inline(never))]
    unsafe fn release_block(&self, task: TaskPtr, _may_cache: bool) {
        // SAFETY: as the caller promises.
        let _block = unsafe { task.release() };
        #[cfg(feature = "libc")]
        if let Some(block) = _block.filter(|_| _may_cache) {
            self.stacks.cache.keep(block);
        }
    }
}

impl TaskPtr {
    /// For the running task. It counts from when that next becomes ready.
    pub(crate) fn set_priority(self, priority: Priority) {
        usage::PRIORITIES.note();
        let scheduler = self.scheduler();
        scheduler.need_loop.update(|count| count - usize::from(scheduler.needs_loop(self)));
        self.reprioritize(priority);
        scheduler.count_need_for_loop(self);
        if self.has_priority() {
            scheduler.pace.allow_direct(false);
        }
    }
}
