//! The queues of ready tasks.

use core::cell::Cell;
use core::{iter, ptr};

use cokern_asm::prefetch;

use super::{Ranked, TaskPtr};
use crate::stack::{CACHE_LINE, RECORD_STRIDE};

/// How many places ahead of the front stacks are prefetched.
const LOOKAHEAD: usize = 8;
/// Shorter queues stay in the cache by themselves.
const WORTH_PREFETCHING: usize = 24;
/// Tasks tend to queue in the order of their control blocks, so the one this far on is a good guess.
/// Following the links would find it too late.
const NEIGHBOUR_BYTES: usize = 24 * RECORD_STRIDE;
const HAS_CACHES: bool = !cfg!(target_os = "none");

/// First in, first out. A task is in at most one queue, once.
pub(crate) struct RunQueue {
    front: Cell<Option<TaskPtr>>,
    /// Valid while there is a front.
    back: Cell<Option<TaskPtr>>,
    /// A task behind the front, which moves on with each pop.
    ahead: Cell<Option<TaskPtr>>,
}

impl RunQueue {
    pub(super) const fn new() -> Self {
        Self { front: Cell::new(None), back: Cell::new(None), ahead: Cell::new(None) }
    }

    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.front.get().is_none()
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(super) fn push(&self, task: TaskPtr) {
        task.next_ready.set(None);
        match self.back.replace(Some(task)) {
            Some(back) if !self.is_empty() => back.next_ready.set(Some(task)),
            _ => self.front.set(Some(task)),
        }
    }

    #[inline(always)]
    pub(super) fn pop(&self) -> Option<TaskPtr> {
        self.front.get().inspect(|&front| self.advance(front))
    }

    /// A push and then a pop, unless the queue is empty.
    #[inline(always)]
    pub(super) fn rotate(&self, task: TaskPtr) -> Option<TaskPtr> {
        let (front, back) = self.front.get().zip(self.back.get())?;
        task.next_ready.set(None);
        back.next_ready.set(Some(task));
        self.back.set(Some(task));
        self.advance(front);
        Some(front)
    }

    #[inline(always)]
    fn advance(&self, front: TaskPtr) {
        self.front.set(front.next_ready.get());
        if HAS_CACHES && let Some(ahead) = self.ahead.get() {
            let (frame, next) = (ahead.context.stack_pointer(), ahead.next_ready.get());
            prefetch(frame);
            prefetch(frame + CACHE_LINE);
            prefetch(ptr::from_ref(&ahead.context).addr().wrapping_add(NEIGHBOUR_BYTES));
            self.ahead.set(next);
        }
    }

    /// Starts prefetching, if the queue has grown long.
    #[inline]
    pub(super) fn look_ahead(&self) {
        if HAS_CACHES && self.ahead.get().is_none() && self.iter().nth(WORTH_PREFETCHING).is_some()
        {
            self.ahead.set(self.iter().nth(LOOKAHEAD));
        }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = TaskPtr> {
        iter::successors(self.front.get(), |task| task.next_ready.get())
    }

    /// Takes out the task at `index`, or the first if there is none there.
    pub(super) fn remove(&self, index: usize) -> Option<TaskPtr> {
        let before = index.checked_sub(1).and_then(|index| self.iter().nth(index));
        let Some((before, task)) = before.and_then(|one| Some((one, one.next_ready.get()?))) else {
            return self.pop();
        };
        self.ahead.set(None);
        before.next_ready.set(task.next_ready.get());
        if self.back.get() == Some(task) {
            self.back.set(Some(before));
        }
        Some(task)
    }

    /// Moves all of `earlier` to the front.
    pub(super) fn prepend(&self, earlier: &Self) {
        if let (Some(front), Some(back)) = (earlier.front.get(), earlier.back.get()) {
            earlier.front.set(None);
            if self.is_empty() {
                self.back.set(Some(back));
            }
            back.next_ready.set(self.front.replace(Some(front)));
        }
    }
}

pub(crate) type RankedQueues = Ranked<RunQueue>;

impl RankedQueues {
    pub(super) fn is_empty(&self) -> bool {
        self.iter().all(RunQueue::is_empty)
    }

    pub(super) fn pop(&self) -> Option<TaskPtr> {
        self.serve(RunQueue::pop)
    }
}
