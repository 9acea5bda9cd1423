//! What a shutdown has left undone.

use std::collections::BTreeMap;
use std::fmt;

use cokern::inspect::TaskId;
use cokern::kernel::Label;
use cokern::{Cx, Error, Failure};

use super::Handle;
use crate::sync::lock;

const MOST_TASKS_SHOWN: usize = 100;

/// A task that had not ended by the deadline of a shutdown.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Straggler {
    /// Its core.
    pub core: usize,
    /// Its number there.
    pub task: TaskId,
    /// Its name; empty if it has none.
    pub name: String,
}

/// How one core has ended.
pub(super) struct Report {
    pub(super) core: usize,
    stragglers: Vec<Straggler>,
    unstarted: usize,
    failure: Option<Failure>,
    /// The text that `ShutdownError` displays. Empty if the core ended cleanly.
    pub(super) text: String,
}

impl Report {
    pub(super) fn of(core: usize, cx: &Cx, unstarted: usize, failure: Option<Failure>) -> Self {
        let stragglers = Vec::from_iter(cx.tasks().map(|task| Straggler {
            core,
            task: task.id,
            name: task.name().into(),
        }));
        let mut text = failure.as_ref().map(|why| format!("failed: {why}\n")).unwrap_or_default();
        if !stragglers.is_empty() {
            text += &cx.dump().limit(MOST_TASKS_SHOWN).to_string();
        }
        text += &unstarted_line(unstarted);
        Self { core, stragglers, unstarted, failure, text }
    }

    /// The report for a core that has called `drain` itself.
    pub(super) fn of_own_drain(core: usize, error: Error) -> Self {
        let text =
            "cannot wait for its own runtime to drain: call `drain` on another thread".into();
        Self { core, stragglers: Vec::new(), unstarted: 0, failure: Some(error.into()), text }
    }

    /// The report for a core that sent none in time, made from what other threads can see of it.
    pub(super) fn of_unresponsive(core: usize, runtime: &Handle, unstarted: usize) -> Self {
        let activity = &runtime.0.activity[core];
        let running = runtime
            .0
            .watchdog
            .as_ref()
            .and_then(|watchdog| watchdog.sample(activity))
            .map(|sample| (sample.task, sample.name));
        let mut text = match &running {
            Some((task, name)) => format!("{} holds the core\n", Label(*task, name)),
            None => "does not answer\n".into(),
        };
        let mut tasks = BTreeMap::from_iter(
            lock(&activity.jobs).iter().map(|(&task, job)| (task, job.settings.name.clone())),
        );
        for (task, name) in tasks.iter().take(MOST_TASKS_SHOWN) {
            text += &format!("{}: a job that has not ended\n", Label(*task, name));
        }
        text += &unstarted_line(unstarted);
        tasks.extend(running);
        let stragglers = tasks.into_iter().map(|(task, name)| Straggler { core, task, name });
        Self { core, stragglers: stragglers.collect(), unstarted, failure: None, text }
    }
}

fn unstarted_line(count: usize) -> String {
    if count == 0 {
        String::new()
    } else {
        format!("jobs that there was no time to start: {count}\n")
    }
}

/// What kept a [`shutdown`](super::Runtime::shutdown) or a drain from being clean. It displays each
/// task that is left, with what it waits for and where.
pub struct ShutdownError {
    pub(super) reports: Vec<Report>,
    /// Jobs that got no stack.
    pub(super) refused: usize,
}

impl ShutdownError {
    /// The tasks that had not ended. Of a core that a task never let go of, only that task and the jobs
    /// are known.
    pub fn stragglers(&self) -> impl Iterator<Item = &Straggler> {
        self.reports.iter().flat_map(|report| &report.stragglers)
    }

    /// The number of jobs that were accepted and never ran, for lack of time or of a stack. One whose
    /// `join` has already said that it got no stack is left out.
    pub fn unstarted(&self) -> usize {
        self.refused + self.reports.iter().map(|report| report.unstarted).sum::<usize>()
    }

    /// The first failure of a core, such as its poller's, if there was one.
    pub fn failure(&self) -> Option<&Failure> {
        self.reports.iter().find_map(|report| report.failure.as_ref())
    }
}

impl fmt::Display for ShutdownError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the runtime did not shut down cleanly")?;
        if self.refused > 0 {
            write!(f, "\njobs that got no stack: {}", self.refused)?;
        }
        self.reports.iter().try_for_each(|Report { core, text, .. }| {
            text.lines().try_for_each(|line| write!(f, "\ncore {core}: {line}"))
        })
    }
}

/// The same as `Display`, so that `unwrap` and `main` print a readable report.
impl fmt::Debug for ShutdownError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for ShutdownError {}
