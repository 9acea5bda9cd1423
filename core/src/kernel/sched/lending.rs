//! Lending the ready tasks to an embedder that orders those of many kernels, as a simulator does.
//!
//! Such an embedder never enters the loop. It takes every task that becomes ready out of the kernel, and
//! hands one back to run a slice. So neither side searches a queue.

#![allow(unsafe_code)]

use core::{fmt, ptr};

use super::Scheduler;
use super::spans::Round;
use crate::base::{Instant, Result, usage};
use crate::inspect::{State, Suspension, TaskId};
use crate::kernel::block::{Priority, TaskPtr};

/// The right to run a task that is ready. If it is dropped, the task never runs again.
pub struct ReadyTask(TaskPtr);

impl ReadyTask {
    /// Its number in its kernel.
    #[inline]
    pub fn id(&self) -> TaskId {
        self.0.id()
    }

    /// Its name.
    #[inline]
    pub fn name(&self) -> &str {
        self.0.header().name()
    }

    /// Its priority.
    #[inline]
    pub fn priority(&self) -> Priority {
        self.0.priority()
    }
}

impl fmt::Debug for ReadyTask {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ReadyTask").field(&self.id()).finish()
    }
}

/// How a task's slice has ended.
#[derive(Debug)]
pub enum SliceEnd {
    /// It has yielded, and is among those that are ready.
    Ready,
    /// It waits.
    Parked(Suspension),
    /// It has ended.
    Finished,
}

impl Scheduler {
    #[inline]
    pub(in crate::kernel) fn has_lent(&self) -> bool {
        self.lent.get() > 0
    }

    /// Asks the poller, without a wait, for the sources that are ready.
    pub(in crate::kernel) fn poll_sources(&self) -> Result<()> {
        self.with_poller(|poller| poller.poll(None, self))
    }

    /// Passes on each ready task, in order of arrival, and returns when the next timer is due. The
    /// poller's waker is used when another task becomes ready.
    #[inline]
    pub(in crate::kernel) fn lend_ready(&self, mut take: impl FnMut(ReadyTask)) -> Instant {
        usage::STEPS.note();
        loop {
            if self.inbox().has_posts() {
                self.drain_inbox(false);
            }
            if self.next_timer() != Instant::NEVER {
                self.wake_sleepers();
            }
            while let Some(task) = self.ready.pop() {
                self.lent.update(|count| count + 1);
                take(ReadyTask(task));
            }
            if self.inbox().try_mark_asleep() {
                self.embedder_waits.set(true);
                return self.next_timer();
            }
        }
    }

    /// Runs one slice of `task`.
    ///
    /// # Safety
    /// The loop is not running, and neither is another call of this.
    #[inline]
    pub(in crate::kernel) unsafe fn run_lent(&self, task: ReadyTask) -> Result<SliceEnd> {
        let task = self.reclaim(task);
        // SAFETY: a lent task is in no queue.
        self.enter_loop().inspect_err(|_| unsafe { self.enqueue(task) })?;
        self.read_clock();
        // Every call has to reach the policy, and every switch the embedder.
        self.pace.end_round();
        let (_, round) = Round::begin(self);
        // SAFETY: as the caller promises.
        let live = unsafe { self.switch_for_slice(task, &round) };
        let end = match live.as_ref().map(|task| task.state()) {
            Some(State::Suspended(wait)) => SliceEnd::Parked(wait),
            Some(_) => SliceEnd::Ready,
            None => SliceEnd::Finished,
        };
        drop(round);
        self.check_drain();
        Ok(end)
    }

    /// Puts a lent task back in the kernel's queue.
    pub(in crate::kernel) fn take_back(&self, task: ReadyTask) {
        // SAFETY: a lent task is in no queue, and is stopped.
        unsafe { self.enqueue(self.reclaim(task)) };
    }

    #[inline]
    fn reclaim(&self, ReadyTask(task): ReadyTask) -> TaskPtr {
        // The task is live, so its kernel's memory is too (invariant 7).
        assert!(ptr::eq(task.scheduler(), self), "the task belongs to another kernel");
        self.lent.update(|count| count - 1);
        task
    }
}
