//! The settings of a simulation.

mod faults;

use std::ops::RangeInclusive;
use std::time::Duration;

pub use faults::Faults;
pub(crate) use faults::{OUTAGES, Odds, outage};

/// How a [`Simulation`](crate::Simulation) orders the tasks that are ready.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Schedule {
    /// Half of the seeds are `Random`, and half `Pct` with a depth from 1 to 4.
    #[default]
    Mixed,
    /// Switches at random, at a rate that the seed picks.
    Random,
    /// Probabilistic concurrency testing: tasks get random priorities, which change at `depth - 1`
    /// random points. It finds bugs that need one task to be held back for long.
    Pct {
        /// How many orderings the bug that is looked for needs.
        depth: u8,
    },
    /// Every run with at most this many departures from the plain one, in which tasks run in a
    /// real kernel's order until they wait. The test's own choices and ties are all tried, at no cost.
    ///
    /// A fault, the highest latency and a read or write of one byte each count as a departure. A
    /// fault is tried in only one way: the longest outage, and a crash after its call.
    /// [`Summary::is_complete`](crate::Summary::is_complete) says whether the search finished.
    Exhaustive {
        /// The bound. Two is usually enough, and each one more multiplies the runs.
        reorderings: u8,
    },
}

/// The settings that one run needs.
#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub(crate) faults: Faults,
    pub(crate) latency: RangeInclusive<Duration>,
    pub(crate) buffer_size: u32,
    pub(crate) step_limit: u64,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            faults: Faults::default(),
            latency: Duration::from_millis(1)..=Duration::from_millis(10),
            buffer_size: 64 << 10,
            step_limit: 100_000,
        }
    }
}
