//! When to look at the clock, and when to poll.
//!
//! A *unit* is one hand-over or one blocking call. Reading the clock at each would cost more than
//! the switch, but a fixed count would make timers late behind long slices. So the clock is read
//! after a *stride* of units, which doubles while strides are quick and starts again from one when
//! they are not.

use core::cell::Cell;

use crate::base::Instant;

const UNITS_PER_POLL: u32 = 128;
const QUICK_STRIDE_NANOS: u64 = 250_000;
const MOST_NANOS_WITHOUT_POLL: u64 = 5_000_000;

pub(in crate::kernel) struct Pace {
    /// Units left of this stride.
    credit: Cell<u32>,
    /// Zero, or `u32::MAX` to forbid direct hand-overs. One comparison with `credit` then tests both
    /// that they are allowed and that the stride has a unit left.
    direct_above: Cell<u32>,
    stride: Cell<u32>,
    stride_start: Cell<Instant>,
    units_until_poll: Cell<u32>,
    poll_due: Cell<Instant>,
}

impl Pace {
    #[inline(always)]
    pub(in crate::kernel) const fn new() -> Self {
        Self {
            credit: Cell::new(0),
            direct_above: Cell::new(0),
            stride: Cell::new(0),
            stride_start: Cell::new(Instant::ZERO),
            units_until_poll: Cell::new(0),
            poll_due: Cell::new(Instant::ZERO),
        }
    }

    /// Takes one unit, if the stride has any left.
    #[inline(always)]
    pub(in crate::kernel) fn spend(&self) -> bool {
        let Some(left) = self.credit.get().checked_sub(1) else { return false };
        self.credit.set(left);
        true
    }

    /// Whether a task may hand over directly. If so, it takes `units`, which is one or none.
    #[inline(always)]
    pub(in crate::kernel) fn spend_directly(&self, units: u32) -> bool {
        let allowed = self.credit.get() > self.direct_above.get();
        if allowed {
            self.credit.update(|credit| credit - units);
        }
        allowed
    }

    /// Gives a unit back.
    #[cfg(feature = "libc")]
    pub(in crate::kernel) fn refund(&self) {
        self.credit.update(|credit| credit + 1);
    }

    #[inline]
    pub(in crate::kernel) fn allow_direct(&self, allowed: bool) {
        self.direct_above.set(if allowed { 0 } else { u32::MAX });
    }

    /// Sends the next hand-over or blocking call to the loop, which then polls.
    #[cfg(feature = "std")]
    pub(in crate::kernel) fn end_round(&self) {
        self.credit.set(0);
        self.units_until_poll.set(0);
    }

    /// Whether [`Pace::renew`] has already found it time to poll.
    #[inline]
    pub(in crate::kernel) fn awaits_poll(&self) -> bool {
        self.units_until_poll.get() == 0
    }

    /// Ends a spent stride at `now`. Starts the next and returns true, unless it is time to poll.
    pub(in crate::kernel) fn renew(
        &self,
        now: Instant,
        next_timer: Instant,
        longest_stride: u32,
    ) -> bool {
        let stride = self.stride.get();
        let nanos = now.as_nanos() - self.stride_start.replace(now).as_nanos();
        let next =
            if nanos < QUICK_STRIDE_NANOS { (stride * 2 + 1).min(longest_stride) } else { 0 };
        self.stride.set(next);
        let units_left = self.units_until_poll.replace(0);
        let go_on = units_left > stride + 1 && now < next_timer && now < self.poll_due.get();
        if go_on {
            self.units_until_poll.set(units_left - (stride + 1));
            self.credit.set(next);
        }
        go_on
    }

    /// Starts afresh after a poll. The loop needs control again by `latest`.
    pub(in crate::kernel) fn polled(&self, now: Instant, latest: Instant) {
        self.credit.set(self.stride.get());
        self.stride_start.set(now);
        self.units_until_poll.set(UNITS_PER_POLL);
        // At the end of time this wraps, which only makes polls more frequent.
        let due = now.as_nanos().wrapping_add(MOST_NANOS_WITHOUT_POLL);
        self.poll_due.set(latest.min(Instant::from_nanos(due)));
    }

    /// The longest stride that is of any use.
    pub(in crate::kernel) const LONGEST_STRIDE: u32 = UNITS_PER_POLL - 1;
}
