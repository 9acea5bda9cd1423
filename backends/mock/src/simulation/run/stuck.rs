//! Describing the tasks of a run that is stuck.

use std::fmt::Write;

use cokern::inspect::{State, TaskId};
use cokern::kernel::TaskReport;

use super::host::{Boot, task_name};
use crate::simulation::trace::Text;
use crate::simulation::world::journal;

const MOST_TASKS: usize = 12;

/// A line for each task of `boots`, up to a limit.
pub(super) fn list<'a>(boots: impl IntoIterator<Item = &'a Boot>) -> String {
    let mut tasks =
        boots.into_iter().flat_map(|boot| boot.cx().tasks().map(move |task| (boot, task)));
    let mut text = String::new();
    for (boot, task) in tasks.by_ref().take(MOST_TASKS) {
        _ = write!(text, "\n  {}", boot.hooks.describe(task.id, task.name()));
        let State::Suspended(wait) = task.state else {
            text += " is running";
            continue;
        };
        _ = write!(text, " waits in {}", wait.operation);
        if let Some(other) = boot.cx().tasks().find(|other| Some(other.id) == wait.task) {
            _ = write!(text, " for '{}'", Text(&task_name(other.id, other.name())));
        }
        if let Some((file, line)) = journal::place(wait.location) {
            _ = write!(text, " at {file}:{line}");
        }
    }
    match tasks.count() {
        0 => text,
        rest => format!("{text}\n  and {rest} more"),
    }
}

/// Whether some of a host's tasks wait for each other in a cycle, with no time limit.
pub(super) fn has_wait_cycle(boot: &Boot) -> bool {
    let edge = |task: TaskReport| match task.state {
        State::Suspended(wait) if wait.wake_at.is_none() => Some((task.id, wait.task?)),
        _ => None,
    };
    // `tasks` is in order of id, so `edges` can be searched by bisection.
    let edges: Vec<(TaskId, TaskId)> = boot.cx().tasks().filter_map(edge).collect();
    let next = |id: &TaskId| Some(edges[edges.binary_search_by_key(id, |edge| edge.0).ok()?].1);
    edges
        .iter()
        .any(|(start, _)| std::iter::successors(Some(*start), next).nth(edges.len() + 1).is_some())
}
