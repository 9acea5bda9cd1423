//! Which queue a ready task waits in, and which task runs next.
//!
//! `ready` holds the tasks of normal priority, and is all that a direct hand-over looks at. The others
//! go to `ranked`. With a listener or a policy, every task goes to `ready` first, and the loop moves it
//! on, since only the loop may call those.

#![allow(unsafe_code)]

use core::ptr;

use super::Scheduler;
use crate::base::usage;
use crate::inspect::State;
use crate::kernel::block::{Priority, TaskPtr};
use crate::kernel::queues::RunQueue;

impl Scheduler {
    /// # Safety
    /// As [`RunQueue::push`].
    #[inline(always)]
    pub(super) unsafe fn enqueue(&self, task: TaskPtr) {
        // SAFETY: as the caller promises.
        unsafe {
            if task.needs_more_than_push() {
                self.enqueue_cold(task)
            } else {
                self.ready.push(task)
            }
        }
    }

    #[cold]
    unsafe fn enqueue_cold(&self, task: TaskPtr) {
        #[cfg(feature = "libc")]
        if task.is_trimmed() {
            self.trimming.add(task);
        }
        if task.has_priority() {
            self.pace.allow_direct(false);
        }
        let is_ranked = task.has_priority() && !self.has_hooks();
        // SAFETY: as the caller promises.
        unsafe { if is_ranked { self.ranked.of(task.priority()) } else { &self.ready }.push(task) };
    }

    #[inline(always)]
    pub(super) fn has_hooks(&self) -> bool {
        self.listener.is_set() || self.policy.is_set()
    }

    #[inline]
    pub(in crate::kernel) fn has_policy(&self) -> bool {
        self.policy.is_set()
    }

    #[inline(always)]
    fn has_ranked(&self) -> bool {
        (usage::PRIORITIES.possible() || usage::HOOKS.possible())
            && !self.ranked.iter().all(RunQueue::is_empty)
    }

    #[inline(always)]
    pub(super) fn has_ready(&self) -> bool {
        !self.ready.is_empty() || self.has_ranked()
    }

    /// Whether priorities and guards let `task`, which has just been picked, hand over directly.
    #[inline(always)]
    pub(super) fn may_hand_over(&self, task: TaskPtr) -> bool {
        let may_need_loop = usage::SWITCHING_GUARDS.possible() || usage::PRIORITIES.possible();
        !(task.has_priority() || self.has_ranked() || may_need_loop && self.need_loop.get() > 0)
    }

    /// Takes the next task out of its queue.
    #[inline(always)]
    pub(super) fn pick(&self) -> Option<TaskPtr> {
        // A waker used on this thread should not cost a poll, nor should an interrupt wait for one.
        if self.ready.is_empty() || cfg!(bare_metal) {
            self.drain_inbox(false);
        }
        if self.has_hooks() || self.has_ranked() { self.pick_ranked() } else { self.ready.pop() }
    }

    fn pick_ranked(&self) -> Option<TaskPtr> {
        let normal = self.ranked.of(Priority::Normal);
        if !self.has_hooks() {
            return self
                .ranked
                .serve(|queue| if ptr::eq(queue, normal) { &self.ready } else { queue }.pop());
        }
        self.rank_arrivals();
        let Some(policy) = self.policy.get() else { return self.ranked.serve(RunQueue::pop) };
        if normal.is_empty() {
            return None;
        }
        // Only the loop changes this queue, so it stays as it is while the policy reads it.
        normal.remove(policy.pick(&mut normal.iter().map(|task| (task.id(), task.priority()))))
    }

    /// With hooks, moves the tasks that have become ready on, and announces them.
    #[inline]
    pub(super) fn rank_arrivals(&self) {
        #[inline(never)]
        fn rank_each(scheduler: &Scheduler) {
            while let Some(task) = scheduler.ready.pop() {
                let rank =
                    if scheduler.policy.is_set() { Priority::Normal } else { task.priority() };
                // SAFETY: it has just left the other queue.
                unsafe { scheduler.ranked.of(rank).push(task) };
                scheduler.announce(task, || State::Ready);
            }
        }
        if self.has_hooks() && !self.ready.is_empty() {
            rank_each(self);
        }
    }
}
