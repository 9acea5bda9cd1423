//! Random choices from a seed. Only integers of fixed width are used, so that every architecture
//! makes the same ones.

use rand_xoshiro::Xoshiro256PlusPlus;
use rand_xoshiro::rand_core::{Rng, SeedableRng};

use crate::simulation::settings::{Odds, Schedule};

#[derive(Clone)]
pub(crate) struct SeededRng {
    generator: Xoshiro256PlusPlus,
    strategy: Strategy,
    /// The odds of extra latency. These rates vary by seed: some bugs need one rare event, others
    /// many.
    pub(crate) jitter: Odds,
    pub(crate) short_io: Odds,
}

#[derive(Clone)]
enum Strategy {
    Random {
        switch: Odds,
    },
    /// PCT: the task with the highest rank runs. At `changes` of the next `horizon` decisions, that
    /// task drops below all others.
    Ranked {
        changes: u64,
        horizon: u64,
        /// Only grows, so that a demoted or promoted task gets a rank beyond all earlier ones.
        moves: i64,
    },
}

/// Random ranks are from 1 to this.
const RANKS: i64 = 1 << 32;

impl SeededRng {
    pub(crate) fn new(seed: u64, schedule: Schedule) -> Self {
        let mut rng = Self {
            generator: Xoshiro256PlusPlus::seed_from_u64(seed),
            strategy: Strategy::Random { switch: Odds::ALWAYS },
            jitter: Odds::NEVER,
            short_io: Odds::NEVER,
        };
        rng.jitter = rng.odds_among(&[1, 2, 8]);
        rng.short_io = rng.odds_among(&[2, 8, 32, 128]);
        let depth = match schedule {
            Schedule::Pct { depth } => Some(u64::from(depth)),
            Schedule::Mixed => rng.happens(Odds::one_in(2)).then(|| 1 + rng.up_to(3)),
            _ => None,
        };
        rng.strategy = match depth {
            // PCT needs the run's length. Guess it: measuring other runs would make seeds depend on
            // each other.
            Some(depth) => Strategy::Ranked {
                changes: depth.saturating_sub(1),
                horizon: 4 << rng.up_to(8),
                moves: 0,
            },
            None => Strategy::Random { switch: rng.odds_among(&[1, 1, 4, 16]) },
        };
        rng
    }

    fn odds_among(&mut self, counts: &[u64]) -> Odds {
        Odds::one_in(counts[self.up_to(counts.len() as u64 - 1) as usize])
    }

    #[inline]
    pub(crate) fn up_to(&mut self, most: u64) -> u64 {
        ((u128::from(self.generator.next_u64()) * (u128::from(most) + 1)) >> 64) as u64
    }

    pub(crate) fn happens(&mut self, odds: Odds) -> bool {
        self.generator.next_u64() >> 32 < odds.0
    }

    /// From 1 to `most` at these odds, and otherwise zero.
    pub(crate) fn deviation(&mut self, odds: Odds, most: u64) -> u64 {
        if self.happens(odds) { 1 + self.up_to(most - 1) } else { 0 }
    }

    /// How often the schedule picks a task at random. `None` if it goes by rank.
    #[inline]
    pub(crate) fn switch_odds(&self) -> Option<Odds> {
        match self.strategy {
            Strategy::Random { switch } => Some(switch),
            Strategy::Ranked { .. } => None,
        }
    }

    /// A rank for a new task, if the schedule goes by rank.
    pub(crate) fn first_rank(&mut self) -> Option<i64> {
        self.switch_odds().is_none().then(|| 1 + self.up_to(RANKS as u64 - 1) as i64)
    }

    /// Counts a decision by rank. If the best task is to drop below all others, returns its new rank.
    #[inline]
    pub(crate) fn demotion(&mut self) -> Option<i64> {
        let Strategy::Ranked { changes: changes @ 1.., horizon, moves } = self.strategy else {
            return None;
        };
        let change = self.up_to(horizon.saturating_sub(1)) < changes;
        let (changes, horizon) = (changes - u64::from(change), horizon.saturating_sub(1));
        self.strategy = Strategy::Ranked { changes, horizon, moves: moves + 1 };
        change.then_some(-moves - 1)
    }

    /// A rank above all others for a task that has starved, if the schedule goes by rank.
    pub(crate) fn promotion(&mut self) -> Option<i64> {
        let Strategy::Ranked { moves, .. } = &mut self.strategy else { return None };
        *moves += 1;
        Some(RANKS + *moves)
    }
}
