//! Random choices from a seed. Only integers of fixed width are used, so that every architecture
//! makes the same ones.

use rand_xoshiro::Xoshiro256PlusPlus;
use rand_xoshiro::rand_core::{Rng, SeedableRng};

use crate::simulation::settings::{Odds, Schedule};

#[derive(Clone)]
pub(crate) struct Dice {
    generator: Xoshiro256PlusPlus,
    order: Order,
    /// Each seed has rates of its own: some bugs need one odd event in a calm run, others need many.
    pub(crate) jitter: Odds,
    pub(crate) short_io: Odds,
}

#[derive(Clone)]
enum Order {
    Random {
        switch: Odds,
    },
    /// The task of the highest rank runs, but at `changes` of the next `horizon` decisions it drops
    /// below all others.
    Ranked {
        changes: u64,
        horizon: u64,
        /// Ranks beyond the random ones are handed out from here.
        moves: i64,
    },
}

/// Random ranks are from 1 to this. Zero is no rank yet.
const RANKS: i64 = 1 << 32;

impl Dice {
    pub(crate) fn new(seed: u64, schedule: Schedule) -> Self {
        let mut dice = Self {
            generator: Xoshiro256PlusPlus::seed_from_u64(seed),
            order: Order::Random { switch: Odds::ALWAYS },
            jitter: Odds::NEVER,
            short_io: Odds::NEVER,
        };
        dice.jitter = dice.odds_among(&[1, 2, 8]);
        dice.short_io = dice.odds_among(&[2, 8, 32, 128]);
        let depth = match schedule {
            Schedule::Pct { depth } => Some(u64::from(depth)),
            Schedule::Mixed => dice.happens(Odds::one_in(2)).then(|| 1 + dice.up_to(3)),
            _ => None,
        };
        dice.order = match depth {
            // A seed must not depend on other runs, so the run's length is guessed, not learnt.
            Some(depth) => Order::Ranked {
                changes: depth.saturating_sub(1),
                horizon: 4 << dice.up_to(8),
                moves: 0,
            },
            None => Order::Random { switch: dice.odds_among(&[1, 1, 4, 16]) },
        };
        dice
    }

    fn odds_among(&mut self, counts: &[u64]) -> Odds {
        Odds::one_in(counts[self.up_to(counts.len() as u64 - 1) as usize])
    }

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

    /// Which of `count` ready tasks runs next. `rank_of` gives the place of each one's rank in `ranks`.
    pub(crate) fn next_task(
        &mut self,
        count: usize,
        ranks: &mut [i64],
        rank_of: impl Fn(usize) -> usize,
    ) -> u64 {
        let (changes, horizon, moves) = match self.order {
            Order::Random { switch } => {
                return if self.happens(switch) { self.up_to(count as u64 - 1) } else { 0 };
            }
            Order::Ranked { changes, horizon, moves } => (changes, horizon, moves + 1),
        };
        for task in (0..count).map(&rank_of) {
            if ranks[task] == 0 {
                ranks[task] = 1 + self.up_to(RANKS as u64 - 1) as i64;
            }
        }
        let best = |ranks: &[i64]| (0..count).max_by_key(|task| ranks[rank_of(*task)]).unwrap_or(0);
        let change = changes > 0 && self.up_to(horizon.saturating_sub(1)) < changes;
        if change {
            ranks[rank_of(best(ranks))] = -moves;
        }
        let (changes, horizon) = (changes - u64::from(change), horizon.saturating_sub(1));
        self.order = Order::Ranked { changes, horizon, moves };
        best(ranks) as u64
    }

    /// Puts a task that has starved above all others.
    pub(crate) fn promote(&mut self, rank: &mut i64) {
        if let Order::Ranked { moves, .. } = &mut self.order {
            *moves += 1;
            *rank = RANKS + *moves;
        }
    }
}
