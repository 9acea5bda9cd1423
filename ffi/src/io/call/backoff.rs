//! Retrying, where there is no event to wait for.

use core::time::Duration;

use cokern::{Cx, Instant};

/// Growing pauses, for what nothing announces.
#[derive(Debug, Default)]
pub struct Backoff {
    pauses: u32,
    /// Wakes in a row that led nowhere.
    useless_wakes: u32,
}

impl Backoff {
    const SHORTEST: Duration = Duration::from_micros(50);
    const LONGEST: Duration = Duration::from_millis(20);

    /// When to look again.
    pub fn next(&mut self, cx: &Cx) -> Instant {
        let pause = Self::SHORTEST * (1 << self.pauses);
        self.pauses += u32::from(pause < Self::LONGEST);
        cx.now() + pause.min(Self::LONGEST)
    }

    /// Notes a wake that led nowhere, and returns whether it is time to pause. A descriptor can be
    /// ready for good in a way that is of no use to the call, which would otherwise spin.
    pub fn is_spinning(&mut self) -> bool {
        self.useless_wakes = self.useless_wakes.saturating_add(1);
        self.useless_wakes > 3
    }
}
