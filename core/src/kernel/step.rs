//! What goes into [`Kernel::step`](super::Kernel::step), and what comes out.

use core::time::Duration;

use crate::base::Instant;

/// How much a step may do.
///
/// The default is one round: the tasks run until none is ready or the next poll is due, which is
/// after about 128 hand-overs and blocking calls, or 5 ms. It is also the fastest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Budget(pub(super) Allowance);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Allowance {
    #[default]
    Round,
    Time(Duration),
    Slices(usize),
}

impl Budget {
    /// Starts no task once `duration` has passed, so the step is over by at most one task's slice.
    /// One task runs even if it is zero. This reads the clock at each hand-over.
    pub const fn time(duration: Duration) -> Self {
        Self(Allowance::Time(duration))
    }

    /// Switches to a task at most `count` times. Zero only polls.
    pub const fn slices(count: usize) -> Self {
        Self(Allowance::Slices(count))
    }
}

/// How a step left the kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Step {
    pub(super) next_deadline: Option<Instant>,
    pub(super) has_ready: bool,
    pub(super) finished: bool,
    pub(super) deadlocked: bool,
}

impl Step {
    /// When to step again at the latest: now if a task is ready, or else when the first timer is
    /// due. While a task waits for a lock, the search for deadlocks has a timer too. With `None`,
    /// only an event or the poller's waker calls for a step.
    pub fn next_deadline(&self) -> Option<Instant> {
        self.next_deadline
    }

    /// Whether a task could run right now.
    pub fn has_ready(&self) -> bool {
        self.has_ready
    }

    /// Whether every task has ended.
    pub fn is_finished(&self) -> bool {
        self.finished
    }

    /// Whether tasks remain that no timer, source, thread or interrupt can wake. The host still can.
    pub fn is_deadlocked(&self) -> bool {
        self.deadlocked
    }
}
