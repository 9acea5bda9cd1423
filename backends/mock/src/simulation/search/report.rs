//! What a search ends with.

use std::fmt;

use super::{Replay, shell};
use crate::simulation::choice::{Kind, Script};
use crate::simulation::trace::{Table, Trace};
use crate::simulation::world::Cause;

/// A search that found nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Summary {
    pub(super) runs: u64,
    pub(super) complete: bool,
}

impl Summary {
    /// How many runs passed.
    pub fn runs(&self) -> u64 {
        self.runs
    }

    /// Whether an [exhaustive](crate::Schedule::Exhaustive) search tried all runs within its bound
    /// before it reached its [limit](crate::Simulation::runs). No other search is complete.
    pub fn is_complete(&self) -> bool {
        self.complete
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} passed", Count(self.runs, "run"))
    }
}

/// A failed simulation. It displays as the failure, a short trace, and the commands that replay it.
pub struct Report(pub(super) Box<Finding>);

pub(super) struct Finding {
    pub(super) cause: Cause,
    pub(super) message: String,
    pub(super) runs: u64,
    pub(super) seed: Option<u64>,
    pub(super) trace: Trace,
    /// The choices of the trace, if it has been shrunk.
    pub(super) shrunk: Option<Script>,
    pub(super) replay: Option<Replay>,
    /// What to set `COKERN_REPLAY` to, or why there is nothing.
    pub(super) replay_value: Option<Result<String, String>>,
    pub(super) command: Vec<String>,
}

impl Report {
    pub(super) fn new(cause: Cause, message: String, trace: Trace) -> Self {
        let (seed, shrunk, replay, replay_value, command) = Default::default();
        Self(Box::new(Finding {
            cause,
            message,
            runs: 0,
            seed,
            trace,
            shrunk,
            replay,
            replay_value,
            command,
        }))
    }

    pub(super) fn invalid(message: String) -> Self {
        Self::new(Cause::InvalidInput, message, Trace::default())
    }

    /// The kind of failure.
    pub fn cause(&self) -> Cause {
        self.0.cause
    }

    /// What failed, and where. It may have several lines.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// How many runs it took to find, the failing one included.
    pub fn runs(&self) -> u64 {
        self.0.runs
    }

    /// The seed of the run as it was found. A replay and an exhaustive search have none.
    pub fn seed(&self) -> Option<u64> {
        self.0.seed
    }

    /// The whole trace of the shrunk run.
    pub fn trace(&self) -> &Trace {
        &self.0.trace
    }

    /// What replays the shrunk run, unless it cannot be repeated or has too many choices.
    pub fn replay(&self) -> Option<&Replay> {
        self.0.replay.as_ref()
    }

    fn write_trace(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Finding { trace, shrunk, .. } = &*self.0;
        let (steps, left_out) = trace.excerpt();
        writeln!(f, "\n")?;
        if let Some(script) = shrunk {
            let count = |wanted: fn(Kind) -> bool| {
                script.keys().filter(|key| wanted(key.kind)).count() as u64
            };
            let reorderings = Count(count(|kind| kind == Kind::Schedule), "reordering");
            let faults = Count(count(Kind::is_fault), "fault");
            let choices = Count(
                count(|kind| matches!(kind, Kind::Test | Kind::Tie | Kind::Listing | Kind::Salt)),
                "choice",
            );
            let legend = if reorderings.0 > 0 { " (*)" } else { "" };
            writeln!(f, "Shrunk to {reorderings}{legend}, {faults} and {choices}.")?;
        }
        if let Some(left_out) = left_out {
            write!(f, "Each line is the last call of a task's turn")?;
            if left_out > 0 {
                write!(f, ", and {left_out} other lines are left out")?;
            }
            writeln!(f, ". COKERN_TRACE=FILE saves every step.")?;
        }
        f.write_str(Table(&steps).to_string().trim_end())
    }
}

struct Count(u64, &'static str);

impl fmt::Display for Count {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}{}", self.0, self.1, if self.0 == 1 { "" } else { "s" })
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Finding { cause, message, seed, trace, replay_value, command, .. } = &*self.0;
        match seed {
            Some(seed) => write!(f, "Simulation failed with seed {seed}: {message}"),
            None => write!(f, "Simulation failed: {message}"),
        }?;
        if !trace.steps.is_empty() {
            self.write_trace(f)?;
        }
        if seed.is_some() || replay_value.is_some() {
            writeln!(f)?;
        }
        if let Some(seed) = seed {
            let variables = [("COKERN_SEED", &*seed.to_string()), ("COKERN_TWICE", "1")];
            let variables = &variables[..1 + usize::from(*cause == Cause::Nondeterminism)];
            write!(f, "\nRun it again as found:\n  {}", shell::line(variables, command))?;
        }
        match replay_value {
            Some(Ok(value)) => {
                let line = shell::line(&[("COKERN_REPLAY", value)], command);
                write!(f, "\nReplay the shrunk run:\n  {line}")
            }
            Some(Err(why)) => write!(f, "\n`Report::replay` has the replay string: {why}."),
            None => Ok(()),
        }
    }
}

/// The same as `Display`, so that `unwrap` and `main` print a readable report.
impl fmt::Debug for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Report {}
