//! A timer, as behind `alarm`, `timer_create` and `timerfd_create`. Whoever looks at it makes it expire.

use std::time::Duration;

use cokern::Instant;

#[derive(Clone, Copy)]
pub(crate) struct Timer {
    pub(crate) due: Instant,
    /// Zero if it expires once.
    pub(crate) interval: Duration,
}

impl Timer {
    pub(crate) const OFF: Self = Self { due: Instant::NEVER, interval: Duration::ZERO };

    /// How often it has expired since the last call.
    pub(crate) fn expire(&mut self, now: Instant) -> u64 {
        if now < self.due {
            return 0;
        } else if self.interval.is_zero() {
            self.due = Instant::NEVER;
            return 1;
        }
        let (late, interval) = (now.duration_since(self.due).as_nanos(), self.interval.as_nanos());
        self.due = now + Duration::from_nanos_u128(interval - late % interval);
        1 + (late / interval) as u64
    }

    /// Zero if it is off.
    pub(crate) fn remaining(&self, now: Instant) -> Duration {
        if self.due == Instant::NEVER { Duration::ZERO } else { self.due.duration_since(now) }
    }
}
