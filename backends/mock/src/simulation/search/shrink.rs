//! Shrinking: removing and lowering the choices of a failing run while it still fails.

use super::TestCase;
use crate::simulation::choice::{Actor, ChoiceSource, Key, Kind, Script, script_of};
use crate::simulation::run::{Keep, Outcome};
use crate::simulation::world::Verdict;

/// The effort is bounded in runs and steps, not in time, so that a report is the same everywhere.
const MOST_RUNS: u64 = 3_000;
const MOST_STEPS: u64 = 20_000_000;
/// With at most this many choices, try removing each pair too: a task switch and the switch back
/// can often only be removed together.
const FEW: usize = 12;
/// A trace of less than `SHORT` entries may gain `SLACK` of them by losing a choice. Without that, a
/// reordering would stay only because it skips another task's start, and be taken for the cause.
const SHORT: u64 = 1_000;
const SLACK: u64 = 10;

struct Shrinker<'a> {
    case: &'a TestCase<'a>,
    goal: &'a Verdict,
    /// That of the trace as found. A run with fewer choices can be longer, and would help nobody.
    most_length: u64,
    best: Script,
    runs: u64,
    steps: u64,
}

/// A script with as few and as small choices as can be found that still fails like `goal`, as the run
/// `found` has.
pub(super) fn shrink(case: &TestCase<'_>, found: &Outcome, goal: &Verdict) -> Script {
    let (most_length, best) = (found.length, script_of(&found.choices));
    let mut shrinker = Shrinker { case, goal, most_length, best, runs: 0, steps: 0 };
    loop {
        let before = size(&shrinker.best);
        shrinker.remove_kinds();
        shrinker.remove_restarts();
        shrinker.remove_ranges();
        shrinker.remove_pairs();
        shrinker.lower_values();
        shrinker.merge_switches();
        if size(&shrinker.best) == before {
            return shrinker.best;
        }
    }
}

fn size(script: &Script) -> (usize, u128) {
    (script.len(), script.values().map(|value| u128::from(*value)).sum())
}

impl Shrinker<'_> {
    fn is_spent(&self) -> bool {
        self.runs >= MOST_RUNS || self.steps >= MOST_STEPS
    }

    /// Runs the best script as `change` leaves it, and keeps the result if that is better.
    fn attempt(&mut self, change: impl FnOnce(&mut Script)) -> bool {
        if self.is_spent() {
            return false;
        }
        let mut script = self.best.clone();
        change(&mut script);
        if script == self.best {
            return false;
        }
        let outcome = self.case.run(ChoiceSource::Script(script), Keep::Choices);
        (self.runs, self.steps) = (self.runs + 1, self.steps + outcome.steps);
        let used = script_of(&outcome.choices);
        let slack =
            if self.most_length < SHORT && used.len() < self.best.len() { SLACK } else { 0 };
        let better = outcome.fails_like(self.goal)
            && outcome.length <= self.most_length + slack
            && size(&used) < size(&self.best);
        if better {
            self.best = used;
        }
        better
    }

    /// Tries without the choices whose index `unwanted` picks.
    fn remove(&mut self, unwanted: impl Fn(usize) -> bool) -> bool {
        let mut indices = 0..;
        self.attempt(|script| script.retain(|_, _| !indices.next().is_some_and(&unwanted)))
    }

    /// Tries removing consecutive choices: half of them at a time, then a quarter, and so on.
    fn remove_ranges(&mut self) {
        let mut length = self.best.len().div_ceil(2);
        while length > 0 {
            let mut start = 0;
            while start < self.best.len() && !self.is_spent() {
                if !self.remove(|index| (start..start + length).contains(&index)) {
                    start += length;
                }
            }
            length /= 2;
        }
    }

    fn remove_kinds(&mut self) {
        self.attempt(Script::clear);
        self.attempt(|script| script.retain(|key, _| !key.kind.is_fault()));
        for &kind in Kind::ALL {
            self.attempt(|script| script.retain(|key, _| key.kind != kind));
        }
    }

    /// Tries without each crash or power cut, the latest first. The host then starts once less, so one of
    /// its starts loses its choices, and those of the later ones move up.
    fn remove_restarts(&mut self) {
        let stops = self.best.keys().filter(|key| matches!(key.kind, Kind::Crash | Kind::PowerCut));
        for stop in Vec::from_iter(stops.rev().copied()) {
            for gone in [stop.actor.boot, stop.actor.boot.saturating_add(1)] {
                let moved = |(key, value): (Key, u64)| match key.actor {
                    _ if key == stop => None,
                    Actor { host, boot, .. } if host != stop.actor.host || boot < gone => {
                        Some((key, value))
                    }
                    Actor { boot, .. } if boot == gone => None,
                    actor => {
                        Some((Key { actor: Actor { boot: actor.boot - 1, ..actor }, ..key }, value))
                    }
                };
                if self.attempt(|script| {
                    *script = std::mem::take(script).into_iter().filter_map(moved).collect()
                }) {
                    break;
                }
            }
        }
    }

    fn remove_pairs(&mut self) {
        let count = if self.best.len() <= FEW { self.best.len() } else { 0 };
        let mut pairs = (0..count).flat_map(|a| (0..a).map(move |b| [a, b]));
        pairs.any(|pair| self.remove(|index| pair.contains(&index)));
    }

    /// Lowers each value by bisection, assuming that all values above some threshold fail.
    fn lower_values(&mut self) {
        // One salt is as good as another.
        for key in Vec::from_iter(self.best.keys().copied().filter(|key| key.kind != Kind::Salt)) {
            let mut passing = 0;
            let mut next = 1;
            while let Some(&failing) = self.best.get(&key).filter(|value| **value > passing + 1) {
                let value = next.clamp(passing + 1, failing - 1);
                if !self.attempt(|script| _ = script.insert(key, value)) {
                    passing = value;
                }
                next = passing.midpoint(self.best.get(&key).copied().unwrap_or(0));
            }
        }
    }

    /// Tries to replace all task switches with a single one, at each point where one is possible.
    fn merge_switches(&mut self) {
        let mut plain = self.best.clone();
        plain.retain(|key, _| key.kind != Kind::Schedule);
        if self.best.len() < plain.len() + 2 || self.is_spent() {
            return;
        }
        let choices = self.case.run(ChoiceSource::Script(plain.clone()), Keep::Choices).choices;
        let switches = choices.iter().filter(|choice| choice.key.kind == Kind::Schedule);
        let switches =
            switches.flat_map(|choice| (1..=choice.most).map(|value| (choice.key, value)));
        switches.take(MOST_RUNS as usize / 10).any(|switch| {
            self.attempt(|script| *script = plain.clone().into_iter().chain([switch]).collect())
        });
    }
}
