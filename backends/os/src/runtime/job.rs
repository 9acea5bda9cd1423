//! A job's state from queued to ended, and the handle that joins it.

use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::{fmt, mem};

use cokern::inspect::TaskId;
use cokern::kernel::Priority;
use cokern::select::arms::{Ends, JobArm, JoinArm};
use cokern::select::{Case, Event, Selector};
use cokern::{Cx, Error, Failure, Result, report};

use super::Handle;
use super::handle::Command;
use super::pool::Permit;
use super::queues::Placement;
use crate::sync::{Caller, Monitor, WaitList, lock};

#[derive(Debug, Default)]
pub(super) struct Settings {
    pub(super) name: String,
    pub(super) stack_size: Option<usize>,
    pub(super) priority: Priority,
}

/// A job that has not started.
pub(super) struct Job {
    pub(super) progress: Arc<Progress>,
    pub(super) body: Body,
}

pub(super) type Body = Box<dyn FnOnce(&Cx) + Send>;

impl Job {
    /// Fails the job with `Closed`. Returns its closure, since dropping that runs user code.
    pub(super) fn abandon(self) -> Body {
        self.progress.end(Some(Error::Closed.into()));
        self.body
    }
}

/// Drops a user's value and contains any panic, which would otherwise end the core's other jobs.
/// The panic hook still prints it.
pub(super) fn discard<T>(value: T) {
    mem::forget(panic::catch_unwind(AssertUnwindSafe(|| drop(value))));
}

/// What a job, its core and its handle share.
pub(super) struct Progress {
    pub(super) settings: Settings,
    state: Monitor<State>,
}

struct State {
    stage: Stage,
    failure: Option<Failure>,
    joiners: WaitList<()>,
    permit: Option<Permit>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Queued { cancelled: bool },
    Started { core: usize, task: TaskId },
    Ended,
}

impl Progress {
    /// Records where the job runs, and returns whether it has been cancelled already.
    pub(super) fn start(&self, core: usize, task: TaskId) -> bool {
        let before = mem::replace(&mut self.state.lock().stage, Stage::Started { core, task });
        before == Stage::Queued { cancelled: true }
    }

    pub(super) fn end(&self, failure: Option<Failure>) {
        // Release the permit first, so that the pool has room by the time `join` returns.
        let permit = self.state.lock().permit.take();
        drop(permit);
        let mut state = self.state.lock();
        (state.stage, state.failure) = (Stage::Ended, failure);
        let joiners = state.joiners.serve_all();
        self.state.publish(state, joiners);
    }

    pub(super) fn has_permit(&self, wanted: impl FnOnce(&Permit) -> bool) -> bool {
        self.state.lock().permit.as_ref().is_some_and(wanted)
    }
}

/// Whether the job failed because its task could not be spawned.
fn is_spawn_error(failure: &Failure) -> bool {
    matches!(failure, Failure::Error(error) if *error != Error::Closed)
}

impl Drop for Progress {
    fn drop(&mut self) {
        let failure = self.state.lock().failure.take();
        let name = self.settings.name.escape_debug();
        match failure {
            Some(failure @ Failure::Panicked(_)) => report(format_args!("job '{name}' {failure}")),
            Some(failure) if is_spawn_error(&failure) => {
                report(format_args!("job '{name}' never ran: {failure}"));
            }
            _ => {}
        }
    }
}

/// The right to join or cancel a job, from any task or thread. Dropping it
/// [detaches](Self::detach) the job. In a [`select!`](cokern::select!) it is `job(&handle)`.
#[must_use = "the job's result, even an error, is lost unless it is joined; `detach` it to say so"]
pub struct JobHandle<T> {
    runtime: Handle,
    progress: Arc<Progress>,
    value: Arc<Mutex<Option<T>>>,
}

impl<T: Send + 'static> JobHandle<T> {
    pub(super) fn new(runtime: Handle, settings: Settings, permit: Option<Permit>) -> Self {
        let stage = Stage::Queued { cancelled: false };
        let state = Monitor::new(State { stage, failure: None, joiners: WaitList::new(), permit });
        Self { runtime, progress: Arc::new(Progress { settings, state }), value: Arc::default() }
    }

    pub(super) fn pack(&self, function: impl FnOnce(&Cx) -> T + Send + 'static) -> Job {
        let slot = Arc::clone(&self.value);
        let body = move |cx: &Cx| {
            let value = function(cx);
            *lock(&slot) = Some(value);
        };
        Job { progress: Arc::clone(&self.progress), body: Box::new(body) }
    }
}

impl<T> JobHandle<T> {
    /// Blocks until the job has ended, and returns its result.
    ///
    /// # Errors
    /// [`Failure::Panicked`] if it panicked; [`Error::Closed`] if a shutdown gave up on
    /// it; the spawn's error if it got no stack. If it has not ended, as
    /// [any blocking call](Caller#errors-of-blocking-calls), and it is then detached; call
    /// [`wait`](Self::wait) first to keep the handle.
    #[track_caller]
    pub fn join<'c>(self, caller: impl Into<Caller<'c>>) -> Result<T, Failure> {
        self.wait(caller)?;
        self.take_result()
    }

    /// The job's result, or the handle back if it has not ended.
    pub fn try_join(self) -> Result<Result<T, Failure>, Self> {
        if self.is_finished() { Ok(self.take_result()) } else { Err(self) }
    }

    fn take_result(&self) -> Result<T, Failure> {
        let failure = self.progress.state.lock().failure.take();
        if failure.as_ref().is_some_and(is_spawn_error) {
            self.runtime.0.refused.fetch_sub(1, Ordering::Relaxed);
        }
        failure.map_or_else(|| lock(&self.value).take().ok_or(Error::Closed.into()), Err)
    }

    /// Lets the job go on alone, and throws its result away.
    pub fn detach(self) {}

    /// Blocks until the job has ended. Several callers may wait at once.
    ///
    /// # Errors
    /// If it has not ended, as [any blocking call](Caller#errors-of-blocking-calls). The job goes on.
    #[track_caller]
    pub fn wait<'c>(&self, caller: impl Into<Caller<'c>>) -> Result<()> {
        self.runtime.0.origin.check()?;
        let (caller, monitor) = (caller.into(), &self.progress.state);
        let begun = caller.checkpoint("JobHandle::join");
        let state = monitor.lock();
        if state.stage == Stage::Ended {
            return Ok(());
        }
        begun?;
        Ok(monitor.wait(state, caller, "JobHandle::join", |state| &mut state.joiners, ())?)
    }

    /// Cancels the job's task, as [`JoinHandle::cancel`](cokern::JoinHandle::cancel) does, once its
    /// core gets to it. A job that has not started still runs, cancelled from the start.
    pub fn cancel(&self) {
        let mut state = self.progress.state.lock();
        match state.stage {
            Stage::Queued { .. } => state.stage = Stage::Queued { cancelled: true },
            Stage::Started { core, task } => {
                drop(state);
                // This fails only during a shutdown, which cancels every task anyway.
                let _ = self.runtime.0.queues.push(core, Placement::Urgent, task, Command::Cancel);
            }
            Stage::Ended => {}
        }
    }

    /// Whether the job has ended.
    pub fn is_finished(&self) -> bool {
        self.progress.state.lock().stage == Stage::Ended
    }

    /// The job's name; empty if it has none.
    pub fn name(&self) -> &str {
        &self.progress.settings.name
    }
}

impl<T> Event for JobHandle<T> {
    type Slot = ();

    fn is_ready(&self, (): &()) -> bool {
        self.runtime.0.origin.check().is_err() || self.is_finished()
    }

    fn attempt(&self, (): &mut ()) -> Result<()> {
        self.runtime.0.origin.check()
    }

    fn enlist(&self, (): &mut (), selector: &Selector<'_>) -> Result<Option<u64>> {
        let mut state = self.progress.state.lock();
        Ok((state.stage != Stage::Ended).then(|| state.joiners.enlist(selector, ())))
    }

    fn withdraw(&self, (): &mut (), key: u64) {
        self.progress.state.lock().joiners.withdraw(key);
    }
}

impl<T> Ends<JobArm> for JobHandle<T> {
    type Value = T;

    fn case(&self) -> Case<'_> {
        Case::event_without_slot(self)
    }
}

impl<T> Ends<JoinArm> for JobHandle<T> {
    type Value = T;

    fn case(&self) -> Case<'_> {
        Case::job(self)
    }
}

impl<T> fmt::Debug for JobHandle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("JobHandle").field("name", &self.name()))
            .field("finished", &self.is_finished())
            .finish()
    }
}
