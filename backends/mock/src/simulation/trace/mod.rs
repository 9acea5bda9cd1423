//! The record of a run.

mod chrome;
mod table;

use std::fmt;
use std::hash::Hasher;

use cokern::Instant;
use fnv::FnvHasher;

pub(crate) use table::{Table, Text};

/// Everything that the tasks of one run did, in order. It displays as a table.
///
/// One seed gives the same trace on every architecture.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Trace {
    pub(crate) steps: Vec<Step>,
}

/// One entry of a [`Trace`]: a call, the start or end of a task, a fault or a note.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Step {
    /// The virtual time.
    pub time: Instant,
    /// The host's name; empty for the test itself and for the network.
    pub host: String,
    /// `main` for a host's first task; otherwise the task's name, `#` and its number.
    pub task: String,
    /// Such as `Mutex::lock`.
    pub operation: &'static str,
    /// What is known of it, such as the first bytes of a write.
    pub detail: String,
    /// The file and the line of the call.
    pub location: Option<(String, u32)>,
    /// The call had to wait, and comes again when its task wakes.
    pub waits: bool,
    pub(crate) role: Role,
    /// The schedule ran its task ahead of the default order.
    pub(crate) reordered: bool,
    /// Groups the steps that one task takes between two switches or waits.
    pub(crate) turn: u64,
    /// A hash of all the bytes that it moved. `detail` shows only the first few.
    pub(crate) digest: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// The start or the end of a task.
    Edge,
    Call,
    /// A fault, a note or a panic, or a call that a fault changed.
    Notable,
}

impl Trace {
    /// The steps.
    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    /// The index of the first step that the two do not share, unless they are equal.
    pub(crate) fn first_difference(&self, other: &Self) -> Option<usize> {
        let longest = self.steps.len().max(other.steps.len());
        (0..longest).find(|index| self.steps.get(*index) != other.steps.get(*index))
    }

    /// At most `most` steps for a report. If the trace is longer, it keeps each turn's last call
    /// and notable steps. Also returns how many of those had to be dropped too.
    pub(crate) fn excerpt(&self, most: usize) -> (Vec<Step>, usize) {
        if self.steps.len() <= most {
            return (self.steps.clone(), 0);
        }
        let mut kept = Vec::new();
        for turn in self.steps.chunk_by(|a, b| a.turn == b.turn) {
            let last = turn.iter().rposition(|step| step.role != Role::Edge && !step.waits);
            let reordered = turn.iter().any(|step| step.reordered);
            let last = last.or(reordered.then_some(turn.len() - 1));
            let first = kept.len();
            let chosen = turn.iter().enumerate();
            kept.extend(
                chosen
                    .filter(|(index, step)| step.role == Role::Notable || Some(*index) == last)
                    .map(|(_, step)| step.clone()),
            );
            if let Some(step) = kept.get_mut(first) {
                step.reordered |= reordered;
            }
        }
        // Drop from the start, since the failure is at the end. But spare some early faults and
        // reorderings, which often caused it.
        let is_cause = |step: &Step| step.role == Role::Notable || step.reordered;
        let mut causes = kept.iter().filter(|step| is_cause(step)).count().min(most / 3);
        let left_out = kept.len().saturating_sub(most);
        let mut surplus = left_out;
        kept.retain(|step| {
            let spared = causes > 0 && is_cause(step);
            causes -= usize::from(spared);
            let dropped = !spared && surplus > 0;
            surplus -= usize::from(dropped);
            !dropped
        });
        (kept, left_out)
    }
}

impl Step {
    /// Leaves out the location, so that moving code about does not make a replay stale.
    pub(crate) fn hash_into(&self, hasher: &mut FnvHasher) {
        hasher.write(&self.time.as_nanos().to_le_bytes());
        hasher.write(&self.digest.to_le_bytes());
        for text in [&*self.host, &self.task, self.operation, &self.detail] {
            hasher.write(text.as_bytes());
            hasher.write_u8(0xFF);
        }
    }
}

impl fmt::Display for Trace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Table(&self.steps).fmt(f)
    }
}

/// Strips the machine-specific prefix from a path in the toolchain or in cargo's registry.
pub(crate) fn portable_path(path: &str) -> String {
    let after = |marker: &str| Some(path.split_once(marker)?.1.split_once('/')?.1);
    let toolchain = || path.split_once("/lib/rustlib/src/rust/").map(|(_, rest)| rest);
    after("/rustc/").or_else(|| after("/registry/src/")).or_else(toolchain).unwrap_or(path).into()
}
