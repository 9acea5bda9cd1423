//! A host's monotonic clock and its wall clock.

use std::cell::Cell;
use std::time::Duration;

use cokern::Instant;

use super::choice::{Actor, Kind};
use super::settings::{OUTAGES, outage};
use super::world::{By, World};

/// What a right wall clock shows when a run begins: the start of 2026, in nanoseconds since 1970.
const START: i128 = 1_767_225_600 * 1_000_000_000;
const MILLION: i128 = 1_000_000;
/// How many amounts of skew or drift there are in each direction.
const AMOUNTS: u64 = 8;

/// A clock that follows another, in nanoseconds, but gains `ppm` millionths on it.
#[derive(Clone, Copy, Default)]
struct Follower {
    /// What the other clock showed when this one was last set, and what it was set to.
    since: i128,
    shown: i128,
    ppm: i32,
}

impl Follower {
    fn read(self, other: i128) -> i128 {
        self.shown + (other - self.since) * (MILLION + i128::from(self.ppm)) / MILLION
    }

    /// The first time on the other clock at which this one shows at least `time`.
    fn when(self, time: i128) -> i128 {
        let rate = MILLION + i128::from(self.ppm);
        self.since + ((time - self.shown).max(0) * MILLION + rate - 1) / rate
    }
}

/// They belong to the host, so they outlast its restarts.
#[derive(Default)]
pub(crate) struct Clocks {
    /// Follows the world's time. `None` while the two are the same.
    monotonic: Cell<Option<Follower>>,
    /// Follows `monotonic`. It is made when it is first read.
    wall: Cell<Option<Follower>>,
}

fn instant(nanos: i128) -> Instant {
    u64::try_from(nanos).map_or(Instant::NEVER, Instant::from_nanos)
}

/// What `choice` stands for: nothing, or ever larger parts of `most`, with either sign.
fn amount(choice: u64, most: i128) -> i128 {
    let size = most * i128::from(choice.div_ceil(2)) / i128::from(AMOUNTS);
    if choice.is_multiple_of(2) { -size } else { size }
}

fn signed(nanos: i128) -> String {
    format!(
        "{}{:?}",
        if nanos < 0 { '-' } else { '+' },
        Duration::from_nanos_u128(nanos.unsigned_abs())
    )
}

impl Clocks {
    /// The monotonic clock, when the world's shows `now`.
    #[inline]
    pub(crate) fn local(&self, now: Instant) -> Instant {
        self.monotonic.get().map_or(now, |clock| instant(clock.read(now.as_nanos().into())))
    }

    /// The world's time at which the monotonic clock reaches `time`.
    #[inline]
    pub(crate) fn global(&self, time: Instant) -> Instant {
        let clock = self.monotonic.get().filter(|_| time != Instant::NEVER);
        clock.map_or(time, |clock| instant(clock.when(time.as_nanos().into())))
    }

    /// From `now` on, both clocks gain `ppm` millionths on the world's.
    pub(crate) fn set_drift(&self, now: Instant, ppm: i32) {
        let (since, shown) = (now.as_nanos().into(), self.local(now).as_nanos().into());
        self.monotonic.set(Some(Follower { since, shown, ppm }));
    }

    /// The wall clock, as the time since 1970. It ticks every 100 ns, since Windows' `SystemTime` can
    /// hold nothing finer.
    pub(crate) fn wall(&self, world: &World, host: usize) -> Duration {
        let nanos =
            self.wall_clock(world, host).read(self.local(world.now.get()).as_nanos().into());
        Duration::from_nanos_u128(
            nanos.clamp(0, Duration::MAX.as_nanos() as i128) as u128 / 100 * 100,
        )
    }

    /// [`Clocks::wall`] for the host's own tasks, which may see it jump.
    pub(crate) fn read_wall(&self, world: &World, host: usize) -> Duration {
        if let Some(choice) =
            world.fault(Kind::ClockStep, world.faults.get().clock_steps, 2 * OUTAGES)
        {
            let (clock, size) = (self.wall_clock(world, host), outage(choice).as_nanos() as i128);
            let step = if choice <= OUTAGES { -size } else { size };
            self.wall.set(Some(Follower { shown: clock.shown + step, ..clock }));
            world.event("step", By::Host(host, "clock"), |line| line.describe(signed(step)));
        }
        self.wall(world, host)
    }

    pub(crate) fn set_wall(&self, world: &World, time: Duration) {
        let since = self.local(world.now.get()).as_nanos().into();
        let ppm = self.wall.get().map_or(0, |clock| clock.ppm);
        self.wall.set(Some(Follower { since, shown: time.as_nanos() as i128, ppm }));
    }

    fn wall_clock(&self, world: &World, host: usize) -> Follower {
        self.wall.get().unwrap_or_else(|| {
            let choose = |kind, most: i128| {
                let ways = if most == 0 { 0 } else { 2 * AMOUNTS };
                amount(world.draw_once(Actor::of_host(host), kind, ways), most)
            };
            let (faults, by) = (world.faults.get(), By::Host(host, "clock"));
            let skew = choose(Kind::ClockSkew, faults.clock_skew.as_nanos() as i128);
            let ppm = choose(Kind::ClockDrift, faults.clock_drift.into()) as i32;
            if skew != 0 {
                world.event("skew", by, |line| line.describe(signed(skew)));
            }
            if ppm != 0 {
                world.event("drift", by, |line| line.describe(format_args!("{ppm:+} ppm")));
            }
            let clock = Follower { since: 0, shown: START + skew, ppm };
            self.wall.set(Some(clock));
            clock
        })
    }
}
