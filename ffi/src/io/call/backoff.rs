//! Retrying, where there is no event to wait for.

use core::time::Duration;

use cokern::{Cx, Instant};

/// Pauses that double in length, for polling a condition that has no readiness event.
#[derive(Debug, Default)]
pub struct Backoff {
    pauses: u32,
    /// How often the call was woken and still could not go on.
    useless_wakes: u32,
}

impl Backoff {
    const SHORTEST: Duration = Duration::from_micros(50);
    const LONGEST: Duration = Duration::from_millis(20);

    /// When to try again.
    pub fn next(&mut self, cx: &Cx) -> Instant {
        let pause = Self::SHORTEST * (1 << self.pauses);
        self.pauses += u32::from(pause < Self::LONGEST);
        cx.now() + pause.min(Self::LONGEST)
    }

    /// Counts a wake after which the call could not go on, and returns whether to pause instead of
    /// waiting again. A descriptor can stay ready without the call ever succeeding, and waiting on
    /// it would then be a busy loop.
    pub fn is_spinning(&mut self) -> bool {
        self.useless_wakes = self.useless_wakes.saturating_add(1);
        self.useless_wakes > 3
    }
}
