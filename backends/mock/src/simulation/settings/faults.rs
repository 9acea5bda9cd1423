//! What goes wrong at random.

use std::time::Duration;

const SHORTEST_OUTAGE: Duration = Duration::from_millis(10);
/// The number of outage lengths. Each is twice the one before.
pub(crate) const OUTAGES: u64 = 12;

/// The length of outage that a choice stands for. Choices count from 1, and lengths repeat.
pub(crate) fn outage(choice: u64) -> Duration {
    SHORTEST_OUTAGE * (1 << ((choice - 1) % OUTAGES))
}

/// What goes wrong at random. An outage lasts from 10 ms to about 20 s.
///
/// The default is short reads and writes, and wall clocks that are up to 250 ms wrong.
///
/// # Panics
/// The setters panic unless a probability is from 0 to 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Faults {
    pub(crate) short_io: bool,
    pub(crate) clock_skew: Duration,
    pub(crate) clock_drift: u32,
    pub(crate) loss: Odds,
    pub(crate) duplication: Odds,
    pub(crate) stalls: Odds,
    pub(crate) resets: Odds,
    pub(crate) partitions: Odds,
    pub(crate) crashes: Odds,
    pub(crate) power_cuts: Odds,
    pub(crate) pauses: Odds,
    pub(crate) disk_latency: Odds,
    pub(crate) io_errors: Odds,
    pub(crate) full_disks: Odds,
    pub(crate) failed_syncs: Odds,
    pub(crate) clock_steps: Odds,
}

impl Default for Faults {
    fn default() -> Self {
        Self::none().short_io(true).clock_skew(Duration::from_millis(250))
    }
}

macro_rules! probabilities {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        impl Faults {
            /// No faults. The network's latency still varies, which reorders datagrams.
            pub const fn none() -> Self {
                Self {
                    short_io: false,
                    clock_skew: Duration::ZERO,
                    clock_drift: 0,
                    $($name: Odds::NEVER,)*
                }
            }

            $(
                $(#[$doc])*
                #[track_caller]
                pub fn $name(self, probability: f64) -> Self {
                    Self { $name: Odds::new(probability), ..self }
                }
            )*
        }
    };
}

probabilities! {
    /// A datagram between two hosts is lost.
    loss,
    /// A datagram between two hosts arrives twice.
    duplication,
    /// A datagram or a TCP segment between two hosts is held up for the length of an outage.
    stalls,
    /// A write to another host is lost, and its connection is reset at both ends.
    resets,
    /// Two hosts are partitioned as one sends to the other, and healed after an outage.
    partitions,
    /// A [`server`](crate::Sim::server) [crashes](crate::Sim::crash) just before or after it sends to
    /// another host or changes its disk, and is restarted after an outage.
    crashes,
    /// As [`crashes`](Self::crashes), with a [power cut](crate::Sim::power_cut). The restart resets the
    /// connections that the host had.
    power_cuts,
    /// A [`server`](crate::Sim::server) is [paused](crate::Sim::pause) for an outage, just before it
    /// sends or changes its disk.
    pauses,
    /// A call on a disk takes from 0.1 ms to about 3 s, in place of no time.
    disk_latency,
    /// A read or a change of a disk fails with `EIO`, and has no effect.
    io_errors,
    /// A disk is full for the length of an outage, from a write on. That write may be cut short.
    full_disks,
    /// A sync fails with `EIO`. As on Linux, the next one succeeds without having saved those bytes.
    /// Until the host has had a power cut, which shows the loss, one is ten times as likely.
    failed_syncs,
    /// A host's wall clock jumps forward or back by the length of an outage, as it is read.
    clock_steps,
}

impl Faults {
    /// The default, 5% loss and duplication, 2% stalls, and 1% resets and partitions.
    pub fn network() -> Self {
        Self::default().loss(0.05).duplication(0.05).stalls(0.02).resets(0.01).partitions(0.01)
    }

    /// [`network`](Self::network), and every other fault: 1% crashes, power cuts and clock steps;
    /// 0.5% pauses; 5% disk latency; 3% failed syncs; 0.2% `EIO` and full disks; and wall clocks that are up
    /// to 10 s wrong and drift by up to 1%.
    pub fn all() -> Self {
        let hosts = Self::network().crashes(0.01).power_cuts(0.01).pauses(0.005);
        let disks = hosts.disk_latency(0.05).io_errors(0.002).full_disks(0.002).failed_syncs(0.03);
        disks.clock_skew(Duration::from_secs(10)).clock_drift(10_000).clock_steps(0.01)
    }

    /// Whether a TCP read or write may move fewer bytes than it could.
    pub const fn short_io(self, on: bool) -> Self {
        Self { short_io: on, ..self }
    }

    /// How far a host's wall clock may be wrong, either way. It is chosen when that is first read.
    pub const fn clock_skew(self, most: Duration) -> Self {
        Self { clock_skew: most, ..self }
    }

    /// By how many millionths a host's wall clock may run fast or slow, up to 500,000. It is chosen
    /// when that is first read. Timers drift only by [`Sim::set_clock_drift`](crate::Sim::set_clock_drift).
    #[track_caller]
    pub const fn clock_drift(self, most_ppm: u32) -> Self {
        assert!(most_ppm <= 500_000, "a clock drifts by at most 500,000 millionths");
        Self { clock_drift: most_ppm, ..self }
    }

    /// What is left of these once outages have stopped.
    pub(crate) fn without_outages(self) -> Self {
        let Self { short_io, clock_skew, clock_drift, .. } = self;
        Self { short_io, clock_skew, clock_drift, ..Self::none() }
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

    /// What was uncertain stays so, or a choice would change its meaning.
    pub(crate) fn times(self, factor: u64) -> Self {
        Self((self.0 * factor).min(Self::ALWAYS.0 - 1).max(self.0))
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
