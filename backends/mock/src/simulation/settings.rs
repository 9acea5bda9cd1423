//! The settings of a simulation.

use std::ops::RangeInclusive;
use std::time::Duration;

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
    /// Every run with at most this many departures from the plain one, in which tasks run in order
    /// of arrival until they wait. The test's own choices and ties are all tried, at no cost.
    ///
    /// A fault, the highest latency and a read or write of one byte each count as a departure.
    /// [`Summary::is_complete`](crate::Summary::is_complete) says whether the search finished.
    Exhaustive {
        /// The bound. Two is usually enough, and each one more multiplies the runs.
        reorderings: u8,
    },
}

/// What goes wrong at random. Each probability is for one datagram or one TCP segment that travels
/// between two hosts; an outage lasts from 10 ms to about 20 s.
///
/// The default is short reads and writes, and nothing else.
///
/// # Panics
/// The setters panic unless a probability is from 0 to 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Faults {
    pub(crate) short_io: bool,
    pub(crate) loss: Odds,
    pub(crate) duplication: Odds,
    pub(crate) stalls: Odds,
    pub(crate) resets: Odds,
    pub(crate) partitions: Odds,
    pub(crate) crashes: Odds,
}

impl Default for Faults {
    fn default() -> Self {
        Self::none().short_io(true)
    }
}

impl Faults {
    /// No faults. Latency still varies, which reorders datagrams.
    pub const fn none() -> Self {
        Self {
            short_io: false,
            loss: Odds::NEVER,
            duplication: Odds::NEVER,
            stalls: Odds::NEVER,
            resets: Odds::NEVER,
            partitions: Odds::NEVER,
            crashes: Odds::NEVER,
        }
    }

    /// Everything but crashes: 5% loss and duplication, 2% stalls, 1% resets and partitions.
    pub fn network() -> Self {
        Self::default().loss(0.05).duplication(0.05).stalls(0.02).resets(0.01).partitions(0.01)
    }

    /// [`network`](Self::network), and 1% crashes.
    pub fn all() -> Self {
        Self::network().crashes(0.01)
    }

    /// Whether a TCP read or write may move fewer bytes than it could.
    pub const fn short_io(self, on: bool) -> Self {
        Self { short_io: on, ..self }
    }

    /// A datagram is lost.
    #[track_caller]
    pub fn loss(self, probability: f64) -> Self {
        Self { loss: Odds::new(probability), ..self }
    }

    /// A datagram arrives twice.
    #[track_caller]
    pub fn duplication(self, probability: f64) -> Self {
        Self { duplication: Odds::new(probability), ..self }
    }

    /// A datagram or a segment is held up for the length of an outage.
    #[track_caller]
    pub fn stalls(self, probability: f64) -> Self {
        Self { stalls: Odds::new(probability), ..self }
    }

    /// A write is lost, and its connection is reset at both ends.
    #[track_caller]
    pub fn resets(self, probability: f64) -> Self {
        Self { resets: Odds::new(probability), ..self }
    }

    /// The two hosts are partitioned, and healed after an outage.
    #[track_caller]
    pub fn partitions(self, probability: f64) -> Self {
        Self { partitions: Odds::new(probability), ..self }
    }

    /// A [`server`](crate::Sim::server) crashes just before or after it sends, and is restarted
    /// after an outage.
    #[track_caller]
    pub fn crashes(self, probability: f64) -> Self {
        Self { crashes: Odds::new(probability), ..self }
    }
}

/// A probability, in units of 2⁻³².
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Odds(pub(crate) u64);

impl Odds {
    pub(crate) const NEVER: Self = Self(0);
    pub(crate) const ALWAYS: Self = Self(1 << 32);

    pub(crate) const fn one_in(count: u64) -> Self {
        Self(Self::ALWAYS.0 / count)
    }

    #[track_caller]
    pub(crate) fn new(probability: f64) -> Self {
        assert!(
            (0.0..=1.0).contains(&probability),
            "a probability is from 0 to 1, not {probability}"
        );
        Self((probability * Self::ALWAYS.0 as f64) as u64)
    }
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
