//! The calls of an embedder that keeps the ready tasks itself: see `sched/lending.rs`.

#![allow(unsafe_code)]

use super::Kernel;
use crate::base::{Instant, Result};
use crate::kernel::sched::{ReadyTask, SliceEnd};

/// The kernel needs a [`Policy`](crate::kernel::Policy), or tasks with a priority are not lent.
#[doc(hidden)]
impl<P> Kernel<P> {
    /// Asks the poller, without a wait, for the sources that are ready.
    ///
    /// # Errors
    /// The poller's.
    pub fn poll_sources(&mut self) -> Result<()> {
        self.cx().scheduler().poll_sources()
    }

    /// Passes on each ready task, and returns when the next timer is due.
    #[inline]
    pub fn lend_ready(&mut self, take: impl FnMut(ReadyTask)) -> Instant {
        self.cx().scheduler().lend_ready(take)
    }

    /// Runs one slice of `task`. Call [`lend_ready`](Self::lend_ready) next.
    ///
    /// # Errors
    /// [`Error::Panicking`](crate::Error::Panicking).
    ///
    /// # Panics
    /// If the task is another kernel's.
    #[inline]
    pub fn run_lent(&mut self, task: ReadyTask) -> Result<SliceEnd> {
        // SAFETY: only the kernel runs its tasks, and it is borrowed mutably.
        unsafe { self.cx().scheduler().run_lent(task) }
    }

    /// Puts a lent task back in the kernel's queue.
    ///
    /// # Panics
    /// If the task is another kernel's.
    pub fn take_back(&mut self, task: ReadyTask) {
        self.cx().scheduler().take_back(task);
    }
}
