//! Prefetching the stacks of a long run queue.
//!
//! Each stack is on a page of its own, so its prefetch needs a walk of the page tables, which holds up
//! all later instructions. The processor can make several walks at once, so they are made in batches.

use core::cell::Cell;
use core::ptr;

use cokern_asm::prefetch;

use crate::kernel::block::TaskPtr;
use crate::stack::CACHE_LINE;

const BATCH: usize = 16;
/// Shorter queues stay in the cache by themselves.
const WORTH_PREFETCHING: usize = 3 * BATCH;
/// Tasks tend to queue in the order in which they got their control blocks, so the one this far on is
/// likely to be needed soon. Following the links to it would be the very cache misses to avoid.
const NEIGHBOUR_BYTES: usize = 2048;

/// The batch that was prefetched last. While it has a first task, all of it is in the queue.
pub(super) struct Prefetch {
    first: Cell<Option<TaskPtr>>,
    last: Cell<Option<TaskPtr>>,
}

impl Prefetch {
    pub(super) const fn new() -> Self {
        Self { first: Cell::new(None), last: Cell::new(None) }
    }

    #[inline]
    pub(super) fn start_if_long<Q: Iterator<Item = TaskPtr>>(&self, queue: impl Fn() -> Q) {
        if self.first.get().is_none() && queue().nth(WORTH_PREFETCHING).is_some() {
            self.first.set(queue().next());
            self.last.set(queue().nth(BATCH));
        }
    }

    /// For when a task leaves from the middle of the queue.
    pub(super) fn stop(&self) {
        self.first.set(None);
    }

    #[inline(always)]
    pub(super) fn popped(&self, task: TaskPtr) {
        if self.first.get() == Some(task) {
            self.next_batch();
        }
    }

    #[cold]
    #[inline(never)]
    fn next_batch(&self) {
        let mut next = self.last.get().and_then(|last| last.queue_link().get());
        self.first.set(next);
        // A call from C saves registers and thread-local state besides.
        let has_larger_frames = crate::stack::runs_c();
        for _ in 0..BATCH {
            let Some(task) = next else { return };
            self.last.set(next);
            next = task.queue_link().get();
            let (block, frame) = (task.as_raw().addr().get(), task.context().stack_pointer());
            prefetch(ptr::from_ref(task.context()).addr().wrapping_add(NEIGHBOUR_BYTES));
            if task.header().has_stack() {
                prefetch(frame);
                prefetch(frame.wrapping_add(CACHE_LINE));
                if has_larger_frames {
                    prefetch(frame.wrapping_add(2 * CACHE_LINE));
                }
            } else {
                // It is about to start, which takes all of its control block.
                (0..5).for_each(|line| prefetch(block + line * CACHE_LINE));
            }
        }
    }
}
