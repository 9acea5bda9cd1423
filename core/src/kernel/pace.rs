//! When to look at the clock, and when to poll.
//!
//! A *unit* is one hand-over or one blocking call. Reading the clock at each would cost more than
//! the switch, but a fixed count would make timers late behind long slices. So the clock is read
//! after a *stride* of units, which doubles while strides are quick and starts again from one when
//! they are not.

use core::cell::Cell;
use core::time::Duration;

use crate::base::Instant;

const UNITS_PER_POLL: u32 = 128;
const QUICK_STRIDE: Duration = Duration::from_micros(250);
const LONGEST_WITHOUT_POLL: Duration = Duration::from_millis(5);

pub(super) struct Pace {
    /// Units left of this stride.
    credit: Cell<u32>,
    /// Hand-overs are direct while there is more credit than this, so one comparison does for both.
    direct_above: Cell<u32>,
    stride: Cell<u32>,
    stride_start: Cell<Instant>,
    units_since_poll: Cell<u32>,
    poll_due: Cell<Instant>,
}

impl Pace {
    #[inline(always)]
    pub(super) fn new() -> Self {
        Self {
            credit: Cell::new(0),
            direct_above: Cell::new(0),
            stride: Cell::new(0),
            stride_start: Cell::new(Instant::ZERO),
            units_since_poll: Cell::new(0),
            poll_due: Cell::new(Instant::ZERO),
        }
    }

    /// Takes one unit, if the stride has any left.
    #[inline(always)]
    pub(super) fn spend(&self) -> bool {
        let Some(left) = self.credit.get().checked_sub(1) else { return false };
        self.credit.set(left);
        true
    }

    /// Takes one unit, if a task may switch to the next without the loop.
    #[inline(always)]
    pub(super) fn spend_directly(&self) -> bool {
        let allowed = self.credit.get() > self.direct_above.get();
        if allowed {
            self.credit.update(|credit| credit - 1);
        }
        allowed
    }

    #[inline]
    pub(super) fn allow_direct(&self, allowed: bool) {
        self.direct_above.set(if allowed { 0 } else { u32::MAX });
    }

    /// Ends a stride at `now`. Starts the next and returns true, unless it is time to poll.
    pub(super) fn renew(&self, now: Instant, longest_stride: u32) -> bool {
        let stride = self.stride.get();
        let units = self.units_since_poll.get().saturating_add(stride + 1);
        let quick = now < self.stride_start.replace(now) + QUICK_STRIDE;
        self.units_since_poll.set(units);
        self.stride.set(if quick { (stride * 2 + 1).min(longest_stride) } else { 0 });
        let go_on = units < UNITS_PER_POLL && now < self.poll_due.get();
        self.credit.set(if go_on { self.stride.get() } else { 0 });
        go_on
    }

    /// Sends the next unit to the loop.
    pub(super) fn stop(&self) {
        self.credit.set(0);
        self.units_since_poll.set(UNITS_PER_POLL);
    }

    /// Starts afresh after a poll. The loop needs control again by `latest`.
    pub(super) fn polled(&self, now: Instant, latest: Instant) {
        self.credit.set(self.stride.get());
        self.stride_start.set(now);
        self.units_since_poll.set(0);
        self.poll_due.set(latest.min(now + LONGEST_WITHOUT_POLL));
    }

    /// The longest stride that is of any use.
    pub(super) const LONGEST_STRIDE: u32 = UNITS_PER_POLL - 1;
}
