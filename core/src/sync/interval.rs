//! Ticks that do not drift.

use core::num::NonZeroU64;
use core::time::Duration;

use crate::base::{Error, Instant, Result};
use crate::kernel::Cx;

/// Ticks at `first`, `first + period`, `first + 2 * period` and so on, however long the work between
/// them takes.
///
/// A tick that is overdue happens at once. Any others that were missed are skipped.
#[derive(Clone, Debug)]
pub struct Interval {
    next: Instant,
    period_nanos: NonZeroU64,
}

impl Interval {
    /// An interval whose first tick is at `first`.
    ///
    /// # Errors
    /// [`Error::InvalidInput`] if `period` is zero.
    pub fn new(first: Instant, period: Duration) -> Result<Self> {
        let period_nanos = NonZeroU64::new((Instant::ZERO + period).as_nanos());
        Ok(Self { next: first, period_nanos: period_nanos.ok_or(Error::InvalidInput)? })
    }

    /// When the next tick is due. To select on it, use this as a deadline and then call
    /// [`tick`](Self::tick).
    pub fn deadline(&self) -> Instant {
        self.next
    }

    /// Blocks until the next tick, and returns the time when it was due.
    ///
    /// # Errors
    /// As [any blocking call](Cx#errors-of-blocking-calls). The tick is left for the next call.
    #[track_caller]
    pub fn tick(&mut self, cx: &Cx) -> Result<Instant> {
        let due = self.next;
        cx.sleep_until(due)?;
        let now = cx.now().as_nanos();
        let latest = now - (now - due.as_nanos()) % self.period_nanos;
        self.next = Instant::from_nanos(latest.saturating_add(self.period_nanos.get()));
        Ok(due)
    }
}
