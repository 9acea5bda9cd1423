//! A meeting point for a fixed number of tasks.

use core::cell::Cell;

use crate::base::Result;
use crate::kernel::{Cx, Wait, WaitQueue};

/// Holds tasks until a fixed number have arrived, and then starts again.
#[derive(Debug)]
pub struct Barrier {
    parties: usize,
    waiting: Cell<usize>,
    waiters: WaitQueue,
}

/// What [`Barrier::wait`] returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BarrierWaitResult {
    leader: bool,
}

impl BarrierWaitResult {
    /// Whether this task was the last of its round to arrive.
    pub fn is_leader(&self) -> bool {
        self.leader
    }
}

impl Barrier {
    /// A barrier for `parties` tasks. With zero or one, nobody waits.
    pub const fn new(parties: usize) -> Self {
        Self { parties, waiting: Cell::new(0), waiters: WaitQueue::new() }
    }

    /// Blocks until all parties have arrived.
    ///
    /// # Errors
    /// As [any blocking call](Cx#errors-of-blocking-calls). The task then no longer counts as
    /// having arrived, and the others go on waiting.
    #[track_caller]
    pub fn wait(&self, cx: &Cx) -> Result<BarrierWaitResult> {
        cx.checkpoint("Barrier::wait")?;
        let leader = self.waiting.get() + 1 >= self.parties;
        if leader {
            self.waiting.set(0);
            self.waiters.notify_all();
        } else {
            self.waiting.update(|count| count + 1);
            let waited = self.waiters.wait(cx, &Wait::new("Barrier::wait"));
            waited.inspect_err(|_| self.waiting.update(|count| count - 1))?;
        }
        Ok(BarrierWaitResult { leader })
    }
}
