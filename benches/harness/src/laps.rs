//! The bookkeeping of the yield routine.

use std::sync::OnceLock;

use crate::{Counter, Params, Sample, Stopwatch};

/// Hands out turns to tasks, each of which runs
/// `let mut runner = laps.enter(); while runner.again() { /* yield */ }`.
#[derive(Debug)]
pub struct Laps {
    params: Params,
    turns_left: Counter,
    entered: Counter,
    fairly_served: Counter,
    stopwatch: OnceLock<Stopwatch>,
    nanoseconds: OnceLock<u64>,
}

/// One task's place in [`Laps`].
#[derive(Debug)]
pub struct Runner {
    laps: &'static Laps,
    turns: u64,
}

impl Laps {
    pub fn leak(params: Params) -> &'static Self {
        let laps = Self {
            params,
            turns_left: Counter::default(),
            entered: Counter::default(),
            fairly_served: Counter::default(),
            stopwatch: OnceLock::new(),
            nanoseconds: OnceLock::new(),
        };
        // Turns are free until every task has entered.
        laps.turns_left.set(u64::MAX);
        Box::leak(Box::new(laps))
    }

    /// Called by each task as it starts. The last one starts the clock.
    pub fn enter(&'static self) -> Runner {
        self.entered.add(1);
        if self.entered.get() == self.params.size {
            self.turns_left.set(self.params.operations);
            self.stopwatch.get_or_init(Stopwatch::start);
        }
        Runner { laps: self, turns: 0 }
    }

    /// The result, once every task has ended.
    pub fn sample(&self) -> Sample {
        let quantity = *self.nanoseconds.get().expect("the tasks have ended");
        Sample { quantity, checksum: self.fairly_served.get() }
    }

    #[cold]
    fn leave(&self, turns: u64) {
        let stopwatch = self.stopwatch.get().expect("every task has entered");
        self.nanoseconds.get_or_init(|| stopwatch.stop(0).quantity);
        self.fairly_served.add(u64::from(2 * turns * self.params.size >= self.params.operations));
    }
}

impl Runner {
    /// Whether the task should yield once more. If not, it should end.
    #[inline(always)]
    pub fn again(&mut self) -> bool {
        let Some(left) = self.laps.turns_left.get().checked_sub(1) else {
            self.laps.leave(self.turns);
            return false;
        };
        self.laps.turns_left.set(left);
        self.turns += 1;
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PARAMS: Params = Params { size: 2, operations: 100 };

    #[test]
    fn tasks_that_alternate_pass_the_check() {
        let laps = Laps::leak(PARAMS);
        let (mut first, mut second) = (laps.enter(), laps.enter());
        while first.again() & second.again() {}
        assert_eq!((first.turns, second.turns, laps.sample().checksum), (50, 50, 2));
    }

    #[test]
    fn a_yield_that_does_not_switch_fails_the_check() {
        let laps = Laps::leak(PARAMS);
        for mut runner in [laps.enter(), laps.enter()] {
            while runner.again() {}
        }
        assert_eq!(laps.sample().checksum, 1);
    }
}
