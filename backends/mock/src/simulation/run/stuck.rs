//! Describing the tasks of a run that is stuck.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::rc::Rc;

use cokern::inspect::{State, TaskId};
use cokern::kernel::TaskReport;

use super::process::Process;
use super::thread::Thread;
use crate::simulation::trace::Text;
use crate::simulation::world::journal;

const MOST_TASKS: usize = 12;

/// A line for each task of `processes`, up to a limit.
pub(super) fn list(processes: &[Rc<Process>]) -> String {
    let threads = Vec::from_iter(processes.iter().flat_map(|process| process.threads()));
    let mut tasks =
        threads.iter().flat_map(|thread| thread.cx.tasks().map(move |task| (thread, task)));
    let mut text = String::new();
    for (thread, task) in tasks.by_ref().take(MOST_TASKS) {
        _ = write!(text, "\n  {}", thread.hooks.describe(task.id, task.name()));
        let (State::Suspended(wait), false) = (task.state, thread.hooks.process.is_paused.get())
        else {
            text += if thread.hooks.process.is_paused.get() { " is paused" } else { " is running" };
            continue;
        };
        _ = write!(text, " waits in {}", wait.operation);
        if let Some(other) = thread.cx.tasks().find(|other| Some(other.id) == wait.task) {
            _ = write!(text, " for '{}'", Text(thread.hooks.task_name(other.id, other.name())));
        }
        // The place of a call by a real program is not known.
        let location = wait.location.filter(|_| thread.hooks.process.guest().is_none());
        if let Some((file, line)) = journal::place(location) {
            _ = write!(text, " at {file}:{line}");
        }
    }
    match tasks.count() {
        0 => text,
        rest => format!("{text}\n  and {rest} more"),
    }
}

/// Whether some of a thread's tasks wait for each other in a cycle, with no time limit.
pub(super) fn has_wait_cycle(thread: &Thread) -> bool {
    let edge = |task: TaskReport| match task.state {
        State::Suspended(wait) if wait.wake_at.is_none() => Some((task.id, wait.task?)),
        _ => None,
    };
    if thread.live_tasks() < 2 {
        return false;
    }
    let edges: BTreeMap<TaskId, TaskId> = thread.cx.tasks().filter_map(edge).collect();
    // Each walk marks its tasks with where it began, and stops at a task that has a mark.
    let mut marks = BTreeMap::new();
    edges.keys().any(|start| {
        let mut walk = std::iter::successors(Some(start), |task| edges.get(task));
        walk.find_map(|task| marks.insert(task, start)) == Some(start)
    })
}
