//! The timers by which a kernel gives memory back: from its cache, and by [trimming](super::trimming).
//!
//! Both work in pieces, so that neither holds tasks up. A kernel with nothing to give back has no timer.

use core::cell::Cell;
use core::time::Duration;

use super::Scheduler;
use crate::base::Instant;

/// What has lain unused for this long may go, and has gone after about twice as long.
const CACHE_PERIOD: Duration = Duration::from_millis(400);
/// A task is trimmed by the second sweep that finds it parked.
const SWEEP_PERIOD: Duration = Duration::from_secs(4);
/// Between two pieces.
const PAUSE: Duration = Duration::from_millis(1);

pub(super) struct Upkeep {
    cache_due: Cell<Instant>,
    sweep_due: Cell<Instant>,
}

impl Upkeep {
    pub(super) const fn new() -> Self {
        Self { cache_due: Cell::new(Instant::NEVER), sweep_due: Cell::new(Instant::NEVER) }
    }

    #[inline]
    fn due(&self) -> Instant {
        self.cache_due.get().min(self.sweep_due.get())
    }
}

impl Scheduler {
    /// Sets the timers that are called for, and returns [`Scheduler::upkeep_timer`].
    pub(super) fn plan_upkeep(&self) -> Instant {
        // `Policy` promises to leave the clock alone.
        match self.policy.is_set() {
            true => self.stacks.cache.limit(),
            false => self.plan_upkeep_from(self.now()),
        }
        self.upkeep_timer()
    }

    #[inline(always)]
    fn plan_upkeep_from(&self, start: Instant) {
        let Upkeep { cache_due, sweep_due } = &self.upkeep;
        if cache_due.get() == Instant::NEVER && self.stacks.cache.has_unused() {
            self.stacks.cache.age();
            cache_due.set(start + CACHE_PERIOD);
        }
        if !self.has_untrimmed() {
            sweep_due.set(Instant::NEVER);
        } else if sweep_due.get() == Instant::NEVER {
            sweep_due.set(start + SWEEP_PERIOD);
        }
    }

    /// When to poll for the sake of upkeep. Never on a virtual clock, which that would move.
    pub(super) fn upkeep_timer(&self) -> Instant {
        if self.has_virtual_clock { Instant::NEVER } else { self.upkeep.due() }
    }

    #[inline]
    pub(super) fn do_upkeep(&self) {
        if self.now() >= self.upkeep.due() {
            self.do_due_upkeep();
        }
    }

    #[cold]
    fn do_due_upkeep(&self) {
        if !self.has_virtual_clock {
            return self.do_pieces(self.now());
        }
        // Such a clock has jumped here, so all is done that was due on the way. Two sweeps leave nothing to
        // trim, though a task that is ready would call for more of them.
        let end = self.now().min(self.upkeep.due() + 3 * SWEEP_PERIOD);
        while let time = self.upkeep.due()
            && time <= end
        {
            self.do_pieces(time);
            self.plan_upkeep_from(time);
        }
        if self.upkeep.due() <= self.now() {
            self.upkeep.cache_due.set(Instant::NEVER);
            self.upkeep.sweep_due.set(Instant::NEVER);
        }
    }

    /// Does a piece of each that is due at `time`.
    fn do_pieces(&self, time: Instant) {
        let next = |was_last| if was_last { Instant::NEVER } else { time + PAUSE };
        if time >= self.upkeep.cache_due.get() {
            self.upkeep.cache_due.set(next(self.stacks.cache.release_old()));
        }
        if time >= self.upkeep.sweep_due.get() {
            self.upkeep.sweep_due.set(next(self.sweep()));
        }
    }
}
