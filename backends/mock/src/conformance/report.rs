//! What the suite found.

use core::fmt;

use cokern::poller::{Interest, Watch};
use cokern::{Error, Instant};

use super::RULES;

/// Why a rule's check ended early.
#[derive(Clone, Copy)]
pub(super) enum Fault {
    /// Not the poller's fault: the rule cannot be checked without this.
    Needs(&'static str),
    Failed(&'static str, Error),
    WentBack(Instant, Instant),
    Missed(Watch),
    Unexpected(Watch),
    WrongWay(Watch, Interest),
    Other(&'static str),
}

/// A rule that a poller breaks, and how.
#[derive(Clone, Copy)]
pub struct Violation {
    pub(super) rule: &'static str,
    pub(super) fault: Fault,
}

impl Violation {
    /// The rule, in words.
    pub fn rule(&self) -> &'static str {
        self.rule
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the poller breaks the rule that {}: ", self.rule)?;
        match self.fault {
            Fault::Failed(call, error) => write!(f, "`{call}` failed: {error}"),
            Fault::WentBack(from, to) => write!(f, "the clock went from {from:?} to {to:?}"),
            Fault::Missed(watch) => write!(f, "{watch:?} was due, and was not reported in time"),
            Fault::Unexpected(watch) => {
                write!(f, "it reported {watch:?}, which has ended or was never started")
            }
            Fault::WrongWay(watch, ready) => write!(f, "it reported {watch:?} as {ready:?}"),
            Fault::Needs(text) | Fault::Other(text) => f.write_str(text),
        }
    }
}

/// The same as `Display`, so that `unwrap` prints a readable report.
impl fmt::Debug for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl core::error::Error for Violation {}

/// The outcome for a poller that breaks no rule. It displays what was left out, and why.
#[derive(Clone, Debug)]
pub struct Summary {
    /// Each rule with what it needs.
    pub(super) left_out: [Option<(&'static str, &'static str)>; RULES],
}

impl Summary {
    /// The rules that could not be checked.
    pub fn left_out(&self) -> impl Iterator<Item = &'static str> {
        self.left_out.iter().flatten().map(|(rule, _)| *rule)
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {RULES} rules were checked, and hold", RULES - self.left_out().count())?;
        (self.left_out.iter().flatten())
            .try_for_each(|(rule, what)| write!(f, "\nleft out: {rule} (needs {what})"))
    }
}
