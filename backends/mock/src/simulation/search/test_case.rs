//! A test with its settings, and how one failing run of it becomes a report.

use super::Replay;
use super::report::Report;
use super::shrink::shrink;
use crate::simulation::choice::{ChoiceSource, Script, script_of};
use crate::simulation::run::{self, Keep, Outcome, Sim};
use crate::simulation::settings::Settings;
use crate::simulation::trace::{Step, Trace};
use crate::simulation::world::{Cause, Verdict};

/// How often a failing run is repeated to check that it is deterministic. Twice is too few: a small
/// `HashMap` often iterates in the same order by chance.
const REPEATS: u64 = 16;
/// Long runs are repeated fewer times.
const MOST_REPEATED_STEPS: u64 = 100_000;

pub(super) struct TestCase<'a> {
    pub(super) settings: &'a Settings,
    pub(super) test: &'a dyn Fn(&Sim),
    pub(super) simulation_id: u32,
}

impl TestCase<'_> {
    pub(super) fn run(&self, source: ChoiceSource, keep: Keep) -> Outcome {
        run::run(self.settings, source, keep, self.test)
    }

    /// Runs `source` twice, and fails unless the traces are equal, down to each byte.
    pub(super) fn twice(&self, source: ChoiceSource) -> Result<Outcome, Report> {
        let (first, second) =
            (self.run(source.clone(), Keep::Trace), self.run(source, Keep::Trace).trace);
        match first.trace.first_difference(&second, Step::eq) {
            Some(index) => Err(nondeterminism(first.trace, &second, index)),
            None => Ok(first),
        }
    }

    /// Shrinks and describes a run that has failed with `verdict`.
    pub(super) fn explain(&self, source: &ChoiceSource, verdict: &Verdict) -> Report {
        // If the lengths of messages are random, a seed makes other choices each time. A script does not.
        let mut runs = (0..REPEATS).map(|_| self.run(source.clone(), Keep::Choices));
        let found = runs.find(|run| run.fails_like(verdict)).ok_or_else(not_repeated);
        let shrunk = found.and_then(|found| {
            self.confirm(script_of(&found.choices), verdict)?;
            self.confirm(shrink(self, &found, verdict), verdict)
        });
        match shrunk {
            Ok((outcome, verdict)) => self.describe(outcome, verdict),
            Err(mut report) => {
                report.0.message += &format!("\nThe failure was: {}", verdict.message);
                report
            }
        }
    }

    /// Checks that `script` takes the same steps each time, and fails like `verdict`. The bytes that it
    /// moves may differ, as long as they decide nothing.
    fn confirm(&self, script: Script, verdict: &Verdict) -> Result<(Outcome, Verdict), Report> {
        let run = || self.run(ChoiceSource::Script(script.clone()), Keep::Trace);
        let first = run();
        for _ in 1..REPEATS.min(MOST_REPEATED_STEPS / first.steps.max(1)).max(2) {
            let again = run();
            let ends_alike = first.fails_like(verdict) == again.fails_like(verdict);
            if ends_alike
                && first.trace.first_difference(&again.trace, Step::has_shape_of).is_none()
            {
                continue;
            }
            // Bytes that have decided something show where the two runs began to part.
            return Err(match first.trace.first_difference(&again.trace, Step::eq) {
                Some(index) => nondeterminism(first.trace, &again.trace, index),
                None => not_repeated(),
            });
        }
        let again = first.verdict.clone().filter(|again| again.resembles(verdict));
        again.map(|again| (first, again)).ok_or_else(not_repeated)
    }

    fn describe(&self, outcome: Outcome, verdict: Verdict) -> Report {
        let script = script_of(&outcome.choices);
        let replay = Replay::new(self.simulation_id, script.clone(), &outcome.trace);
        let mut report = Report::new(verdict.cause, verdict.message, outcome.trace);
        (report.0.shrunk, report.0.replay) = (Some(script), replay);
        report
    }

    /// Runs `replay`, which must take the steps that it took before.
    pub(super) fn replay(&self, replay: &Replay, keep: Keep) -> Result<Trace, Report> {
        let mut outcome = self.run(ChoiceSource::Script(replay.script.clone()), keep);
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

fn not_repeated() -> Report {
    let text = format!("nondeterminism: a run failed, but not when it was repeated.{ADVICE}");
    Report::new(Cause::Nondeterminism, text, Trace::default())
}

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
