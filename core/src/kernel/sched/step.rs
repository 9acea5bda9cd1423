//! A step: one pass of the loop that never waits.

#![allow(unsafe_code)]

use core::time::Duration;

use super::Scheduler;
use super::event_loop::Limit;
use crate::base::{Instant, Result, usage};

/// How much a step may do.
///
/// The default is one round: the tasks run until none is ready or the next poll is due, which is
/// after about 128 hand-overs and blocking calls, or 5 ms. It is also the fastest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Budget(Allowance);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Allowance {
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
    next_deadline: Option<Instant>,
    has_ready: bool,
    finished: bool,
    deadlocked: bool,
}

impl Step {
    /// When to step again at the latest: now if a task is ready, or else when the first timer is due.
    /// Unless the clock is [virtual](crate::Poller::is_virtual), the kernel has timers of its own: to
    /// give unused memory back, and to search for deadlocks while a task waits for a lock. With
    /// `None`, only an event or the poller's waker calls for a step.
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

    /// Whether tasks remain that no timer, source, thread or interrupt can wake. The embedder still can.
    pub fn is_deadlocked(&self) -> bool {
        self.deadlocked
    }
}

impl Scheduler {
    /// # Safety
    /// The loop is not already running.
    pub(in crate::kernel) unsafe fn step(&self, Budget(allowance): Budget) -> Result<Step> {
        usage::STEPS.note();
        self.enter_loop()?;
        let mut limit = match allowance {
            Allowance::Round => Limit::NONE,
            Allowance::Time(duration) => {
                Limit { end: (self.read_clock() + duration).finite(), ..Limit::NONE }
            }
            Allowance::Slices(count) => Limit { slices: Some(count), ..Limit::NONE },
        };
        loop {
            self.poll(None, limit.end.unwrap_or(Instant::NEVER))?;
            if limit.slices != Some(0) {
                // SAFETY: as the caller promises.
                unsafe { self.run_round(&mut limit) };
            }
            if allowance == Allowance::Round || limit.is_reached(self.now()) || !self.has_ready() {
                return self.end_step();
            }
        }
    }

    fn end_step(&self) -> Result<Step> {
        self.wake_sleepers();
        self.drain_inbox(false);
        self.rank_arrivals();
        let until = self.idle_until(Instant::NEVER);
        let has_ready = until.is_none();
        // `Policy` promises an alert for every task that becomes ready, even if others are.
        self.embedder_waits.set(!has_ready || self.policy.is_set());
        if has_ready && self.policy.is_set() && !self.inbox().try_mark_asleep() {
            self.inbox().notify();
        }
        self.with_poller(|poller| poller.flush(until))?;
        let next_timer = self.next_timer();
        #[cfg(feature = "std")]
        let next_timer = next_timer.min(self.cycle_search_timer());
        #[cfg(feature = "libc")]
        let next_timer = next_timer.min(self.upkeep_timer());
        Ok(Step {
            next_deadline: if has_ready { Some(self.now()) } else { next_timer.finite() },
            has_ready,
            finished: self.live.get() == 0,
            deadlocked: !has_ready && self.live.get() > 0 && !self.has_work() && self.is_stuck(),
        })
    }
}
