//! The loop of one core.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::panic::{self, AssertUnwindSafe};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{SendError, Sender};
use std::time::Duration;
use std::{mem, ptr, time};

use cokern::inspect::TaskId;
use cokern::{Cx, Error, Failure, Instant, JoinHandle, Kernel, Panic, Result};

use super::Handle;
use super::handle::{Activity, HERE, Mail};
use super::job::{Body, Job, discard};
use super::report::{Report, ShutdownError};
use crate::sync::lock;

/// How often a core that is out of stacks tries again. Other cores may have freed some.
const RETRY: Duration = Duration::from_millis(10);
/// How long jobs wait for a stack, with none starting, before that is reported.
const SILENT_WAIT: Duration = Duration::from_secs(4);

pub(super) struct Worker {
    runtime: Handle,
    core: usize,
    /// The tasks of the jobs that have not ended.
    tasks: RefCell<BTreeMap<TaskId, Started>>,
    /// Those whose job has panicked. They are joined, since the job's handle answers for the panic.
    panicked: RefCell<Vec<JoinHandle<()>>>,
    /// Jobs that it has taken, and has no stack for yet.
    backlog: RefCell<VecDeque<Job>>,
    /// When to report that the backlog does not move. `NEVER` once it has.
    report_at: Cell<Option<Instant>>,
}

struct Started {
    task: JoinHandle<()>,
    /// Kept here until the task runs, since a spawn that fails would not hand it back as it was.
    body: Option<Body>,
}

impl Worker {
    /// Runs `core` until its runtime has shut down, and says how that went.
    pub(super) fn run<P>(
        runtime: Handle,
        core: usize,
        mut kernel: Kernel<P>,
        reporter: &Sender<Report>,
    ) {
        HERE.set((Arc::as_ptr(&runtime.0), core));
        runtime.0.board.attend(core, kernel.waker());
        let (tasks, panicked, backlog, report_at) = Default::default();
        let worker = Rc::new(Self { runtime, core, tasks, panicked, backlog, report_at });
        *lock(&worker.activity().probe) = Some(kernel.probe());
        let served = catch(|| Ok(worker.serve(&mut kernel)?));
        // If this core has failed, jobs bound to it could never run, so the others stop too.
        worker.runtime.close(None);
        let stopped = catch(|| worker.shut_down(&mut kernel));

        let unstarted = worker.backlog.take().into_iter().chain(worker.runtime.unstarted(core));
        let unstarted = Vec::from_iter(unstarted.map(Job::abandon));
        let report = Report::of(core, kernel.cx(), unstarted.len(), served.and(stopped).err());
        let left = mem::take(&mut *lock(&worker.activity().jobs));
        left.values().for_each(|job| job.end(Some(Error::Closed.into())));
        // Sent now, since all that follows runs the program's code, and could take any time.
        if let Err(SendError(report)) = reporter.send(report)
            && !report.text.is_empty()
        {
            cokern::report(format_args!("{}", ShutdownError { reports: vec![report], refused: 0 }));
        }
        unstarted.into_iter().for_each(discard);
        kernel.end_tasks();
        *lock(&worker.activity().probe) = None;
        worker.activity().idle.store(true, Ordering::SeqCst);
        worker.join_panicked();
        discard(worker.tasks.take());
        discard(kernel);
        HERE.set((ptr::null(), 0));
    }

    fn activity(&self) -> &Activity {
        &self.runtime.0.activity[self.core]
    }

    fn serve<P>(self: &Rc<Self>, kernel: &mut Kernel<P>) -> Result<()> {
        let (board, core, cx) = (&self.runtime.0.board, self.core, kernel.cx().clone());
        let mut batch = Vec::new();
        while self.take_mail(&cx, &mut batch) {
            if self.is_out_of_stacks() {
                kernel.turn(cx.now() + RETRY, || ())?;
                continue;
            }
            // With a task ready, the turn does not wait.
            let idle = !cx.has_ready();
            if idle && !board.fall_asleep(core) {
                board.wake_up(core);
                continue;
            }
            if idle {
                self.activity().idle.store(true, Ordering::SeqCst);
            }
            kernel.turn(Instant::NEVER, || {
                if idle {
                    board.wake_up(core);
                    self.runtime.0.watchdog.note_busy(self.activity());
                }
                // Tasks may keep this core for long, and a poster may have counted on it.
                if cx.has_ready() {
                    board.recruit(core);
                }
            })?;
        }
        Ok(())
    }

    /// Cancels every task, and runs them and the queued jobs until the runtime's deadline.
    fn shut_down<P>(self: &Rc<Self>, kernel: &mut Kernel<P>) -> Result<(), Failure> {
        let (cx, deadline) =
            (kernel.cx().clone(), self.runtime.0.deadline.get().copied().flatten());
        let grace = || {
            deadline
                .map_or(Duration::MAX, |end| end.saturating_duration_since(time::Instant::now()))
        };
        kernel.close_by(cx.now() + grace());
        let mut batch = Vec::new();
        let started = loop {
            self.take_mail(&cx, &mut batch);
            let is_done = !self.is_out_of_stacks() && self.runtime.0.board.is_empty(self.core);
            if is_done || grace().is_zero() {
                break Ok(());
            }
            let pause = if self.is_out_of_stacks() { RETRY } else { Duration::ZERO };
            if let Err(error) = kernel.turn(cx.now() + pause, || ()) {
                break Err(error);
            }
        };
        match kernel.shutdown(grace()) {
            // The tasks that are left say more.
            Ok(()) | Err(Failure::Deadlock(_) | Failure::Error(Error::TimedOut)) => Ok(started?),
            failed => failed,
        }
    }

    /// Starts what this core should start now. Returns false once the runtime is closed.
    fn take_mail(self: &Rc<Self>, cx: &Cx, batch: &mut Vec<Mail>) -> bool {
        self.join_panicked();
        let board = &self.runtime.0.board;
        let open = board.collect(self.core, !self.is_out_of_stacks(), batch);
        if batch.is_empty() && !cx.has_ready() && !self.is_out_of_stacks() {
            batch.extend(board.steal(self.core));
        }
        for mail in batch.drain(..) {
            match mail {
                Mail::Start(job) => self.backlog.borrow_mut().push_back(job),
                Mail::Cancel(task) => {
                    self.tasks.borrow().get(&task).map_or((), |job| job.task.cancel())
                }
            }
        }
        let next = || self.backlog.borrow_mut().pop_front();
        while let Some(job) = next() {
            if let Err((job, error)) = self.start(cx, job) {
                self.backlog.borrow_mut().push_front(job);
                self.report_wait(cx, error);
                break;
            }
            self.report_at.set(None);
        }
        open
    }

    fn join_panicked(&self) {
        let running = self.panicked.take().into_iter().filter_map(|task| task.try_join().err());
        self.panicked.replace(running.collect());
    }

    fn is_out_of_stacks(&self) -> bool {
        !self.backlog.borrow().is_empty()
    }

    fn report_wait(&self, cx: &Cx, error: Error) {
        let due = self.report_at.get().unwrap_or_else(|| cx.now() + SILENT_WAIT);
        self.report_at.set(Some(due));
        if cx.now() >= due {
            self.report_at.set(Some(Instant::NEVER));
            cokern::report(format_args!(
                "core {} cannot start a job until a task ends: {error}",
                self.core
            ));
        }
    }

    /// Makes `job` a task, or fails it. Hands it back if it should wait for a stack.
    fn start(self: &Rc<Self>, cx: &Cx, job: Job) -> Result<(), (Job, Error)> {
        let (settings, worker) = (&job.progress.settings, Rc::clone(self));
        let mut builder = cx.task().name(&settings.name).priority(settings.priority);
        if let Some(bytes) = settings.stack_size {
            builder = builder.stack_size(bytes);
        }
        match builder.spawn_accepted(move |cx| worker.perform(cx)).map_err(Error::from) {
            Ok(task) => {
                if job.progress.start(self.core, task.id()) {
                    task.cancel();
                }
                lock(&self.activity().jobs).insert(task.id(), job.progress);
                self.tasks.borrow_mut().insert(task.id(), Started { task, body: Some(job.body) });
            }
            Err(error @ (Error::OutOfMemory | Error::TooManyMappings | Error::NoStorage))
                if self.may_get_stack(cx, settings.stack_size) =>
            {
                return Err((job, error));
            }
            Err(error) => {
                self.runtime.0.refused.fetch_add(1, Ordering::Relaxed);
                discard(job.body);
                job.progress.end(Some(error.into()));
            }
        }
        Ok(())
    }

    /// Whether a task exists whose end would leave room for a stack of `size`, or of the default.
    fn may_get_stack(&self, cx: &Cx, size: Option<usize>) -> bool {
        let has_large_job =
            |core: &Activity| lock(&core.jobs).values().any(|job| job.settings.stack_size >= size);
        size.is_none() && cx.counters().live > 0
            || self.runtime.0.activity.iter().any(has_large_job)
    }

    /// The task of a job.
    fn perform(&self, cx: &Cx) {
        let task = cx.task_id().expect("it is a task");
        let body = self.tasks.borrow_mut().get_mut(&task).and_then(|job| job.body.take());
        let body = body.expect("a job is recorded before it runs");
        let panic = panic::catch_unwind(AssertUnwindSafe(|| body(cx))).err().map(Panic::from);
        let message = panic.as_ref().map(|panic| panic.message().to_owned());
        let started = self.tasks.borrow_mut().remove(&task);
        // A shutdown may have given up on it.
        let job = lock(&self.activity().jobs).remove(&task);
        job.inspect(|job| job.end(panic.map(Failure::Panicked)));
        if let Some(message) = message {
            self.panicked.borrow_mut().extend(started.map(|started| started.task));
            // The joiner has the payload, but the kernel's counters and listener must hear too.
            panic::resume_unwind(Box::new(message));
        }
    }
}

/// A poller or a listener may panic.
fn catch(f: impl FnOnce() -> Result<(), Failure>) -> Result<(), Failure> {
    panic::catch_unwind(AssertUnwindSafe(f)).map_err(|payload| Failure::Panicked(payload.into()))?
}
