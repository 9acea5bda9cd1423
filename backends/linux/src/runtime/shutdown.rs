//! Owning a runtime's threads, and ending them.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::{Mutex, mpsc};
use std::time::{Duration, Instant};
use std::{fmt, mem, thread};

use cokern::inspect::TaskId;
use cokern::{Cx, Failure};

use super::Handle;
use crate::sync::lock;

/// How long after the deadline a core still has to say what it has left.
const TIME_TO_REPORT: Duration = Duration::from_secs(1);
const MOST_TASKS_SHOWN: usize = 100;

/// One kernel on each of several threads. It dereferences to its [`Handle`], to spawn jobs.
///
/// Dropping it is a [`shutdown`](Runtime::shutdown) with no time limit.
#[derive(Debug)]
pub struct Runtime {
    handle: Handle,
    /// By core, until it has reported.
    threads: BTreeMap<usize, thread::JoinHandle<()>>,
    reports: Mutex<mpsc::Receiver<Report>>,
    /// Dropping it ends the watchdog.
    pub(super) watchdog: Option<mpsc::Sender<()>>,
}

impl Runtime {
    pub(super) fn new(handle: Handle, reports: mpsc::Receiver<Report>) -> Self {
        Self { handle, threads: BTreeMap::new(), reports: Mutex::new(reports), watchdog: None }
    }

    pub(super) fn add_core(&mut self, thread: thread::JoinHandle<()>) {
        self.threads.insert(self.threads.len(), thread);
    }

    /// The handle, which can be cloned and sent.
    pub fn handle(&self) -> &Handle {
        &self.handle
    }

    /// Refuses new jobs, drops those that have not started, cancels every task, and gives the tasks
    /// `grace` to end. Use [`Cx::shield`] for what they must finish.
    ///
    /// It blocks the calling thread, for at most a second longer than `grace`. Called on one of the
    /// runtime's own cores, it does not wait for that core.
    ///
    /// # Errors
    /// The tasks that remain, which are leaked with their stacks; or the failure of a core's
    /// poller, which has shut the whole runtime down.
    pub fn shutdown(mut self, grace: Duration) -> Result<(), ShutdownError> {
        self.stop(grace)
    }

    fn stop(&mut self, grace: Duration) -> Result<(), ShutdownError> {
        let (start, mut threads) = (Instant::now(), mem::take(&mut self.threads));
        if self.handle.0.origin.check().is_err() {
            // They are the parent's, so even detaching them would be wrong.
            mem::forget(threads);
            return Ok(());
        }
        self.handle.close(start.checked_add(grace));
        self.handle.current_core().and_then(|core| threads.remove(&core));
        let (patience, mut reports) = (grace.saturating_add(TIME_TO_REPORT), Vec::new());
        while !threads.is_empty()
            && let Ok(report) =
                lock(&self.reports).recv_timeout(patience.saturating_sub(start.elapsed()))
        {
            threads.remove(&report.core).map(thread::JoinHandle::join);
            reports.push(report);
        }
        reports.extend(threads.into_keys().map(|core| Report::of_silent(core, &self.handle)));
        reports.retain(|report| !report.text.is_empty());
        reports.sort_by_key(|report| report.core);
        if reports.is_empty() { Ok(()) } else { Err(ShutdownError(reports)) }
    }
}

impl Deref for Runtime {
    type Target = Handle;

    fn deref(&self) -> &Handle {
        &self.handle
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        // There is nobody to tell of a failure.
        let _ = self.stop(Duration::MAX);
    }
}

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
    core: usize,
    stragglers: Vec<Straggler>,
    failure: Option<Failure>,
    /// For people. Empty if all went well.
    text: String,
}

impl Report {
    pub(super) fn of(core: usize, cx: &Cx, failure: Option<Failure>) -> Self {
        let stragglers = Vec::from_iter(cx.tasks().map(|task| Straggler {
            core,
            task: task.id,
            name: task.name().into(),
        }));
        let mut text = failure.as_ref().map(|why| format!("failed: {why}\n")).unwrap_or_default();
        if !stragglers.is_empty() {
            text += &cx.dump().limit(MOST_TASKS_SHOWN).to_string();
        }
        Self { core, stragglers, failure, text }
    }

    /// What can be seen from outside of a core that a task does not let go of.
    fn of_silent(core: usize, runtime: &Handle) -> Self {
        let activity = &runtime.0.activity[core];
        let running =
            lock(&activity.slice).as_ref().map(|slice| (slice.task, slice.name.to_string()));
        let mut text = match &running {
            Some((task, name)) => format!("task {task} '{}' holds the core\n", name.escape_debug()),
            None => "does not answer: a task holds it, which a watchdog would name\n".into(),
        };
        let mut tasks = BTreeMap::from_iter(
            lock(&activity.jobs).iter().map(|(&task, job)| (task, job.settings.name.clone())),
        );
        for (task, name) in tasks.iter().take(MOST_TASKS_SHOWN) {
            text += &format!("task {task} '{}': a job that has not ended\n", name.escape_debug());
        }
        tasks.extend(running);
        let stragglers = tasks.into_iter().map(|(task, name)| Straggler { core, task, name });
        Self { core, stragglers: stragglers.collect(), failure: None, text }
    }
}

/// What kept a [`shutdown`](Runtime::shutdown) from being clean. It displays each task that is
/// left, with what it waits for and where.
pub struct ShutdownError(Vec<Report>);

impl ShutdownError {
    /// The tasks that had not ended. Of a core that a task never let go of, only the jobs are known
    /// and, if it took the core during shutdown or under a watchdog, that task.
    pub fn stragglers(&self) -> impl Iterator<Item = &Straggler> {
        self.0.iter().flat_map(|report| &report.stragglers)
    }

    /// The first failure of a core's poller, if there was one.
    pub fn failure(&self) -> Option<&Failure> {
        self.0.iter().find_map(|report| report.failure.as_ref())
    }
}

impl fmt::Display for ShutdownError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the runtime did not shut down cleanly")?;
        self.0.iter().try_for_each(|Report { core, text, .. }| {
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
