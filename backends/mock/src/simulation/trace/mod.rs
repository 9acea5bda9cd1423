//! The record of a run.

mod chrome;
mod excerpt;
mod table;

use std::fmt;
use std::hash::Hasher;

use cokern::Instant;
use fnv::FnvHasher;

pub(crate) use table::{Table, Text};

/// Everything that the tasks of one run did, in order. It displays as a table.
///
/// One seed gives the same trace on every architecture and system.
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
    /// `main` for a host's first task; otherwise the task's name, `#` and its number. On a core or a
    /// helper thread, the thread's name comes first.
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
    /// A hash of `detail` without the bytes and the user's texts, which may be random.
    pub(crate) shape: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// The start or the end of a task.
    Edge,
    /// A step of cokern's own, or one that only repeats another.
    Quiet,
    Call,
    /// A call that had its effect before it waited.
    Effect,
    /// A fault, a note or a panic, a call that a fault changed, or one whose failure ended its task.
    Notable,
}

impl Trace {
    /// The steps.
    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    /// The index of the first step that is not the `same` in both, if there is one.
    pub(crate) fn first_difference(
        &self,
        other: &Self,
        same: fn(&Step, &Step) -> bool,
    ) -> Option<usize> {
        let shared = self.steps.iter().zip(&other.steps).take_while(|(a, b)| same(a, b)).count();
        (shared < self.steps.len().max(other.steps.len())).then_some(shared)
    }
}

impl Step {
    /// Leaves out the location, so that moving code about does not make a replay stale.
    pub(crate) fn hash_into(&self, hasher: &mut FnvHasher) {
        hasher.write(&self.time.as_nanos().to_le_bytes());
        hasher.write(&self.shape.to_le_bytes());
        for text in [&*self.host, &self.task, self.operation] {
            hasher.write(text.as_bytes());
            hasher.write_u8(0xFF);
        }
    }

    /// Whether the two differ at most in the bytes that they moved, or in a user's text.
    pub(crate) fn has_shape_of(&self, other: &Self) -> bool {
        (self.time, self.shape, self.operation, self.waits)
            == (other.time, other.shape, other.operation, other.waits)
            && (&self.host, &self.task, &self.location)
                == (&other.host, &other.task, &other.location)
    }
}

impl fmt::Display for Trace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Table(&self.steps).fmt(f)
    }
}

/// Strips the machine-specific prefix from a path in the toolchain or in cargo's registry, and
/// makes `/` its separator.
pub(crate) fn portable_path(path: &str) -> String {
    let path = &*path.replace('\\', "/");
    let after = |marker: &str| Some(path.split_once(marker)?.1.split_once('/')?.1);
    let toolchain = || path.split_once("/lib/rustlib/src/rust/").map(|(_, rest)| rest);
    after("/rustc/").or_else(|| after("/registry/src/")).or_else(toolchain).unwrap_or(path).into()
}

#[test]
fn a_location_is_the_same_when_it_was_compiled_on_windows() {
    let paths = [
        (r"src\bin\a.rs", "src/bin/a.rs"),
        (r"C:\Users\a\.cargo\registry\src\index-1\b-1.0\src\lib.rs", "b-1.0/src/lib.rs"),
        (r"/rustc/5980/library\core\src\option.rs", "library/core/src/option.rs"),
    ];
    paths.into_iter().for_each(|(path, portable)| assert_eq!(portable_path(path), portable));
}
