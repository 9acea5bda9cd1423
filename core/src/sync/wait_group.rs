//! Waiting for a count to reach zero.

use core::cell::Cell;

use crate::base::Result;
use crate::kernel::{Cx, Wait, WaitQueue};

/// Counts unfinished work, and lets tasks wait until there is none. It can be used again.
#[derive(Debug, Default)]
pub struct WaitGroup {
    count: Cell<usize>,
    waiters: WaitQueue,
}

impl WaitGroup {
    /// A group with a count of zero.
    pub const fn new() -> Self {
        Self { count: Cell::new(0), waiters: WaitQueue::new() }
    }

    /// Adds to the count.
    ///
    /// # Panics
    /// If it would pass `usize::MAX`.
    #[track_caller]
    pub fn add(&self, count: usize) {
        self.count.set(self.count().checked_add(count).expect("a WaitGroup's count overflowed"));
    }

    /// Takes one from the count. At zero every waiting task goes on, even if it rises again first.
    ///
    /// # Panics
    /// If it is zero already.
    #[track_caller]
    pub fn done(&self) {
        self.count.set(self.count().checked_sub(1).expect("WaitGroup::done without an add"));
        if self.count() == 0 {
            self.waiters.notify_all();
        }
    }

    /// Calls [`done`](Self::done) when the result is dropped, so that neither a cancellation's `?` nor
    /// a panic can skip it.
    pub fn done_on_drop(&self) -> WaitGroupGuard<'_> {
        WaitGroupGuard(self)
    }

    /// The count.
    pub fn count(&self) -> usize {
        self.count.get()
    }

    /// Blocks until the count is zero.
    ///
    /// # Errors
    /// As [any blocking call](Cx#errors-of-blocking-calls). The count stays as it is.
    #[track_caller]
    pub fn wait(&self, cx: &Cx) -> Result<()> {
        cx.checkpoint("WaitGroup::wait")?;
        if self.count() == 0 {
            Ok(())
        } else {
            self.waiters.wait(cx, &Wait::new("WaitGroup::wait"))
        }
    }
}

/// See [`WaitGroup::done_on_drop`].
#[derive(Debug)]
#[must_use = "dropping it counts the work as done"]
pub struct WaitGroupGuard<'a>(&'a WaitGroup);

impl Drop for WaitGroupGuard<'_> {
    fn drop(&mut self) {
        self.0.done();
    }
}
