//! A test with its settings, and how one failing run of it becomes a report.

use super::Replay;
use super::report::Report;
use super::shrink::shrink;
use crate::simulation::choice::{Origin, script_of};
use crate::simulation::run::{self, Keep, Outcome, Sim};
use crate::simulation::settings::Settings;
use crate::simulation::trace::Trace;
use crate::simulation::world::{Cause, Verdict};

/// How often a failing run is repeated to see that it is deterministic. Two orders of a small hash
/// map are often the same.
const REPEATS: usize = 8;
/// Long runs are repeated fewer times.
const MOST_REPEATED_STEPS: u64 = 100_000;

pub(super) struct Subject<'a> {
    pub(super) settings: &'a Settings,
    pub(super) test: &'a dyn Fn(&Sim),
    pub(super) owner: u32,
}

impl Subject<'_> {
    pub(super) fn run(&self, origin: Origin, keep: Keep) -> Outcome {
        run::run(self.settings, origin, keep, self.test)
    }

    /// Runs `origin` up to `times` times and at least twice, and fails unless they are all the same.
    pub(super) fn repeat(&self, origin: &Origin, times: usize) -> Result<Outcome, Report> {
        let first = self.run(origin.clone(), Keep::Trace);
        let affordable = MOST_REPEATED_STEPS / first.steps.max(1);
        for _ in 1..times.min(affordable as usize).max(2) {
            let again = self.run(origin.clone(), Keep::Trace).trace;
            if let Some(index) = first.trace.first_difference(&again) {
                return Err(nondeterminism(first.trace, &again, index));
            }
        }
        Ok(first)
    }

    /// Shrinks and describes a run that has failed with `verdict`.
    pub(super) fn explain(&self, origin: &Origin, verdict: &Verdict) -> Report {
        let confirm = |origin: &Origin| {
            let outcome = self.repeat(origin, REPEATS)?;
            match outcome.verdict.clone().filter(|again| again.resembles(verdict)) {
                Some(again) => Ok((outcome, again)),
                None => {
                    let text = format!(
                        "nondeterminism: a run failed, but not when it was repeated.{ADVICE}"
                    );
                    Err(Report::new(Cause::Nondeterminism, text, Trace::default()))
                }
            }
        };
        let shrunk = confirm(origin).and_then(|(found, _)| {
            confirm(&Origin::Script(shrink(self, script_of(&found.choices), verdict)))
        });
        match shrunk {
            Ok((outcome, verdict)) => self.describe(outcome, verdict),
            Err(mut report) => {
                report.0.message += &format!("\nThe failure was: {}", verdict.message);
                report
            }
        }
    }

    fn describe(&self, outcome: Outcome, verdict: Verdict) -> Report {
        let script = script_of(&outcome.choices);
        let replay = Replay::new(self.owner, script.clone(), &outcome.trace);
        let mut report = Report::new(verdict.cause, verdict.message, outcome.trace);
        (report.0.shrunk, report.0.replay) = (Some(script), replay);
        report
    }

    /// Runs `replay`, which must take the steps that it took before.
    pub(super) fn replay(&self, replay: &Replay, keep: Keep) -> Result<Trace, Report> {
        let mut outcome = self.run(Origin::Script(replay.script.clone()), keep);
        let Some(steps) = replay.divergence(&outcome.trace) else {
            return match outcome.verdict.take() {
                Some(verdict) => Err(self.describe(outcome, verdict)),
                None => Ok(outcome.trace),
            };
        };
        let mut text =
            format!("the replay is stale: the run diverges from it at step {}", steps.start + 1);
        if steps.len() > 1 {
            text += &format!(" or one of the {} after it", steps.len() - 1);
        }
        text += &format!(
            ":\n  now: {}\nThe code or the settings have changed since it was saved, or the test is not \
             deterministic.",
            step_at(&outcome.trace, steps.start)
        );
        if let Some(verdict) = outcome.verdict {
            text += &format!("\nThe run also failed: {}", verdict.message);
        }
        outcome.trace.steps.truncate(steps.end);
        Err(Report::new(Cause::Divergence, text, outcome.trace))
    }
}

const ADVICE: &str = "\nLook for iteration over a HashMap, the real clock, threads, other sources of \
                      random numbers, and state that is kept between runs.";

fn step_at(trace: &Trace, index: usize) -> String {
    trace.steps.get(index).map_or("(the run has ended)".into(), ToString::to_string)
}

fn nondeterminism(mut first: Trace, second: &Trace, index: usize) -> Report {
    let (one, other) = (step_at(&first, index), step_at(second, index));
    let hidden = if one == other { " (with other bytes)" } else { "" };
    let text = format!(
        "nondeterminism: two runs with the same choices first differ at step {}:\n  \
         first:  {one}\n  second: {other}{hidden}{ADVICE}",
        index + 1
    );
    first.steps.truncate(index + 1);
    Report::new(Cause::Nondeterminism, text, first)
}
