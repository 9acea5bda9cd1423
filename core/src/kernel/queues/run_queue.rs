//! The queues of ready tasks.

#![allow(unsafe_code)]

use core::cell::Cell;
use core::{iter, ptr};

use cokern_asm::prefetch;

use crate::kernel::block::TaskPtr;
use crate::stack::CACHE_LINE;

/// How many places ahead of the front stacks are prefetched.
const LOOKAHEAD: usize = 8;
/// Shorter queues stay in the cache by themselves.
const WORTH_PREFETCHING: usize = 24;
/// Tasks tend to queue in the order in which they got their control blocks, so the one this far on is
/// likely to be needed soon. Following the links to it would be the very cache misses to avoid.
const NEIGHBOUR_BYTES: usize = 2 * 4096;
const HAS_CACHES: bool = !cfg!(bare_metal);

/// First in, first out, linked through the control blocks.
pub(crate) struct RunQueue {
    front: Cell<Option<TaskPtr>>,
    /// Valid while there is a front.
    back: Cell<Option<TaskPtr>>,
    /// A task behind the front, which moves on with each pop.
    ahead: Cell<Option<TaskPtr>>,
}

impl RunQueue {
    pub(in crate::kernel) const fn new() -> Self {
        Self { front: Cell::new(None), back: Cell::new(None), ahead: Cell::new(None) }
    }

    #[inline(always)]
    pub(in crate::kernel) fn is_empty(&self) -> bool {
        self.front.get().is_none()
    }

    /// # Safety
    /// `task` is in no queue, and is stopped by the time it is popped (invariant 3).
    #[cfg_attr(not(bare_metal), inline(always))]
    pub(in crate::kernel) unsafe fn push(&self, task: TaskPtr) {
        task.queue_link().set(None);
        match self.back.replace(Some(task)) {
            Some(back) if !self.is_empty() => back.queue_link().set(Some(task)),
            _ => self.front.set(Some(task)),
        }
    }

    #[inline(always)]
    pub(in crate::kernel) fn pop(&self) -> Option<TaskPtr> {
        self.front.get().inspect(|&front| self.advance(front))
    }

    /// A push and then a pop, unless the queue is empty.
    ///
    /// # Safety
    /// As [`RunQueue::push`].
    #[inline(always)]
    pub(in crate::kernel) unsafe fn rotate(&self, task: TaskPtr) -> Option<TaskPtr> {
        let (front, back) = self.front.get().zip(self.back.get())?;
        task.queue_link().set(None);
        back.queue_link().set(Some(task));
        self.back.set(Some(task));
        self.advance(front);
        Some(front)
    }

    #[inline(always)]
    fn advance(&self, front: TaskPtr) {
        self.front.set(front.queue_link().get());
        if HAS_CACHES && let Some(ahead) = self.ahead.get() {
            let (frame, next) = (ahead.context().stack_pointer(), ahead.queue_link().get());
            prefetch(frame);
            prefetch(frame.wrapping_add(CACHE_LINE));
            prefetch(ptr::from_ref(ahead.context()).addr().wrapping_add(NEIGHBOUR_BYTES));
            self.ahead.set(next);
        }
    }

    /// Starts prefetching, if the queue has grown long.
    #[inline]
    pub(in crate::kernel) fn look_ahead(&self) {
        if HAS_CACHES && self.ahead.get().is_none() && self.iter().nth(WORTH_PREFETCHING).is_some()
        {
            self.ahead.set(self.iter().nth(LOOKAHEAD));
        }
    }

    pub(in crate::kernel) fn iter(&self) -> impl Iterator<Item = TaskPtr> {
        iter::successors(self.front.get(), |task| task.queue_link().get())
    }

    /// Takes out the task at `index`, or the first if there is none there.
    pub(in crate::kernel) fn remove(&self, index: usize) -> Option<TaskPtr> {
        let before = index.checked_sub(1).and_then(|index| self.iter().nth(index));
        let Some((before, task)) = before.and_then(|one| Some((one, one.queue_link().get()?)))
        else {
            return self.pop();
        };
        self.ahead.set(None);
        before.queue_link().set(task.queue_link().get());
        if self.back.get() == Some(task) {
            self.back.set(Some(before));
        }
        Some(task)
    }

    /// # Safety
    /// As [`RunQueue::push`].
    #[cfg(feature = "libc")]
    pub(in crate::kernel) unsafe fn push_front(&self, task: TaskPtr) {
        if self.is_empty() {
            self.back.set(Some(task));
        }
        task.queue_link().set(self.front.replace(Some(task)));
    }
}
