//! The queues of ready tasks.

#![allow(unsafe_code)]

use core::cell::Cell;
use core::iter;

use crate::kernel::block::TaskPtr;

/// First in, first out, linked through the control blocks.
pub(crate) struct RunQueue {
    front: Cell<Option<TaskPtr>>,
    /// Valid while there is a front.
    back: Cell<Option<TaskPtr>>,
    #[cfg(not(bare_metal))]
    prefetch: super::prefetch::Prefetch,
}

impl RunQueue {
    pub(in crate::kernel) const fn new() -> Self {
        Self {
            front: Cell::new(None),
            back: Cell::new(None),
            #[cfg(not(bare_metal))]
            prefetch: super::prefetch::Prefetch::new(),
        }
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
        let front = self.front.get()?;
        // SAFETY: `push` and `push_front` set it with the front, and nothing clears it.
        let back = unsafe { self.back.get().unwrap_unchecked() };
        task.queue_link().set(None);
        back.queue_link().set(Some(task));
        self.back.set(Some(task));
        self.advance(front);
        Some(front)
    }

    #[inline(always)]
    fn advance(&self, front: TaskPtr) {
        self.front.set(front.queue_link().get());
        #[cfg(not(bare_metal))]
        self.prefetch.popped(front);
    }

    /// Starts prefetching, if the queue has grown long.
    #[inline]
    pub(in crate::kernel) fn look_ahead(&self) {
        #[cfg(not(bare_metal))]
        self.prefetch.start_if_long(|| self.iter());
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
        #[cfg(not(bare_metal))]
        self.prefetch.stop();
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
