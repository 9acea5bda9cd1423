//! The loop of one core.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::panic::{self, AssertUnwindSafe};
use std::rc::Rc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use cokern::inspect::TaskId;
use cokern::machine::KernelLoop;
use cokern::{Cx, Error, Failure, Instant, JoinHandle, Panic, Rejected, Result};

use super::Handle;
use super::handle::{Activity, Command};
use super::job::{Body, Job, discard};
use super::report::{Report, ShutdownError};
use crate::sync::{Sender, lock};
use crate::threads;

/// A core takes no job while this many have a task that has yet to run. Jobs that have run do not
/// count, since they may be waiting for one that is still queued.
const MOST_FRESH: usize = 64;
/// How often a core that is out of stacks retries. Another core may have freed memory, and does not
/// wake it.
const RETRY: Duration = Duration::from_millis(10);
/// How long the backlog may be stuck before that is reported.
const REPORT_AFTER: Duration = Duration::from_secs(4);

pub(super) struct Worker {
    runtime: Handle,
    core: usize,
    /// The tasks of the jobs that have not ended.
    tasks: RefCell<BTreeMap<TaskId, Started>>,
    /// Tasks whose job panicked. They are joined so that only the job's handle reports the panic.
    panicked: RefCell<Vec<JoinHandle<()>>>,
    /// Jobs taken from the queues that have no stack yet.
    backlog: RefCell<VecDeque<Job>>,
    /// Each task that has yet to run holds a clone, so this counts them however they end.
    fresh: Rc<()>,
    /// When to report that the backlog is stuck; `NEVER` once that has been reported.
    report_at: Cell<Option<Instant>>,
    /// The runtime drains. A task may also have begun a drain of this kernel alone.
    is_draining: Cell<bool>,
}

struct Started {
    task: JoinHandle<()>,
    /// The task takes it when it runs. A failed spawn would hand it back only inside another
    /// closure.
    body: Option<Body>,
}

impl Worker {
    /// Runs `core` until its runtime has shut down, and sends the core's report.
    pub(super) fn run(
        runtime: Handle,
        core: usize,
        kernel: &mut dyn KernelLoop,
        reporter: &Sender<Report>,
    ) {
        runtime.0.activity[core].kernel.store(kernel.cx().kernel_address(), Ordering::Relaxed);
        runtime.0.queues.set_waker(core, kernel.waker());
        let (tasks, panicked, backlog, fresh, report_at, is_draining) = Default::default();
        let worker = Rc::new(Self {
            runtime,
            core,
            tasks,
            panicked,
            backlog,
            fresh,
            report_at,
            is_draining,
        });
        *lock(&worker.activity().probe) = kernel.probe();
        let served = catch(|| Ok(worker.serve(kernel)?));
        // If this core has failed, jobs pinned to it could never run, so stop the other cores too.
        worker.runtime.close(Instant::NEVER);
        let stopped = catch(|| worker.shut_down(kernel));

        let unstarted = worker.backlog.take().into_iter().chain(worker.runtime.unstarted(core));
        let unstarted = Vec::from_iter(unstarted.map(Job::abandon));
        let report = Report::of(core, kernel.cx(), unstarted.len(), served.and(stopped).err());
        let left = mem::take(&mut *lock(&worker.activity().jobs));
        left.values().for_each(|job| job.end(Some(Error::Closed.into())));
        // Report now: the drops below run user code, which may block for any time.
        if let Err(Rejected { value: report, .. }) = reporter.try_send(report)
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
        worker.activity().kernel.store(0, Ordering::Relaxed);
    }

    fn activity(&self) -> &Activity {
        &self.runtime.0.activity[self.core]
    }

    fn serve(self: &Rc<Self>, kernel: &mut dyn KernelLoop) -> Result<()> {
        let (queues, core, cx) = (&self.runtime.0.queues, self.core, kernel.cx().clone());
        let mut batch = Vec::new();
        while self.run_commands(&cx, &mut batch) {
            if self.is_out_of_stacks() {
                kernel.turn(cx.now() + RETRY, &mut || ())?;
                continue;
            }
            // `turn` sleeps only if no task is ready.
            let idle = !cx.has_ready();
            if idle && !queues.prepare_to_sleep(core) {
                queues.end_sleep(core);
                continue;
            }
            if idle {
                self.activity().idle.store(true, Ordering::SeqCst);
            }
            let (drain, cores) = (&self.runtime.0.drain, self.runtime.cores());
            let has_drained = self.is_draining.get() && cx.counters().live == 0;
            if has_drained {
                drain.enter_idle(cores, || (0..cores).all(|core| queues.is_empty(core)));
            }
            kernel.turn(Instant::NEVER, &mut || {
                if idle {
                    queues.end_sleep(core);
                    self.runtime.0.watchdog.iter().for_each(|it| it.note_busy(self.activity()));
                }
                // Ready tasks may keep this core busy, so pass stealable jobs on to a sleeping one.
                if cx.has_ready() {
                    queues.wake_thief(core);
                }
            })?;
            if has_drained {
                drain.leave_idle();
            }
        }
        Ok(())
    }

    /// Cancels every task, and runs them and the queued jobs until the runtime's deadline.
    fn shut_down(self: &Rc<Self>, kernel: &mut dyn KernelLoop) -> Result<(), Failure> {
        // The deadline is by the threads' clock, which need not be the kernel's.
        let (cx, deadline) = (kernel.cx().clone(), self.runtime.0.deadline.get().copied());
        let deadline = deadline.filter(|deadline| *deadline != Instant::NEVER);
        let grace = || deadline.map_or(Duration::MAX, |end| end - threads::now());
        self.runtime.0.drain.count_cancelled(cx.counters().live);
        kernel.close_by(cx.now() + grace());
        let mut batch = Vec::new();
        let started = loop {
            self.run_commands(&cx, &mut batch);
            let is_done = !self.is_out_of_stacks() && self.runtime.0.queues.is_empty(self.core);
            if is_done || grace().is_zero() {
                break Ok(());
            }
            let pause = if self.is_out_of_stacks() { RETRY } else { Duration::ZERO };
            if let Err(error) = kernel.turn(cx.now() + pause, &mut || ()) {
                break Err(error);
            }
        };
        match kernel.shutdown(grace()) {
            // The report lists the tasks that are left, which says more than these errors.
            Ok(()) | Err(Failure::Deadlock(_) | Failure::Error(Error::TimedOut)) => Ok(started?),
            failed => failed,
        }
    }

    /// Starts and cancels jobs as queued for this core. Returns false once the runtime is closed.
    fn run_commands(self: &Rc<Self>, cx: &Cx, batch: &mut Vec<Command>) -> bool {
        self.join_panicked();
        let queues = &self.runtime.0.queues;
        let open = queues.collect(self.core, self.room(), batch);
        if batch.is_empty() && !cx.has_ready() && !self.is_out_of_stacks() {
            batch.extend(queues.steal(self.core));
        }
        for command in batch.drain(..) {
            match command {
                Command::Start(job) => self.backlog.borrow_mut().push_back(job),
                Command::Cancel(task) => {
                    self.tasks.borrow().get(&task).map_or((), |job| job.task.cancel())
                }
                Command::Drain => {
                    self.is_draining.set(true);
                    cx.begin_drain();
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

    /// How many more jobs may become tasks now.
    fn room(&self) -> usize {
        let fresh = Rc::strong_count(&self.fresh) - 1;
        if self.is_out_of_stacks() { 0 } else { MOST_FRESH.saturating_sub(fresh) }
    }

    fn is_out_of_stacks(&self) -> bool {
        !self.backlog.borrow().is_empty()
    }

    fn report_wait(&self, cx: &Cx, error: Error) {
        let due = self.report_at.get().unwrap_or_else(|| cx.now() + REPORT_AFTER);
        self.report_at.set(Some(due));
        if cx.now() >= due {
            self.report_at.set(Some(Instant::NEVER));
            cokern::report(format_args!(
                "core {} cannot start a job until a task ends: {error}",
                self.core
            ));
        }
    }

    /// Spawns the task of `job`, or fails the job. Hands it back if it should wait for a stack.
    fn start(self: &Rc<Self>, cx: &Cx, job: Job) -> Result<(), (Job, Error)> {
        let (settings, worker) = (&job.progress.settings, Rc::clone(self));
        let mut builder = cx.task().name(&settings.name).priority(settings.priority);
        if let Some(bytes) = settings.stack_size {
            builder = builder.stack_size(bytes);
        }
        let fresh = Rc::clone(&self.fresh);
        let run = move |cx: &Cx| {
            drop(fresh);
            worker.run_job(cx);
        };
        match builder.spawn_accepted(run).map_err(Error::from) {
            Ok(task) => {
                if cx.closes_by().is_some() {
                    self.runtime.0.drain.count_cancelled(1);
                }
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

    /// The function of a job's task.
    fn run_job(&self, cx: &Cx) {
        let task = cx.task_id().expect("it is a task");
        let body = self.tasks.borrow_mut().get_mut(&task).and_then(|job| job.body.take());
        let body = body.expect("a job is recorded before it runs");
        let panic = panic::catch_unwind(AssertUnwindSafe(|| body(cx))).err().map(Panic::from);
        let message = panic.as_ref().map(|panic| panic.message().to_owned());
        let started = self.tasks.borrow_mut().remove(&task);
        // It is missing if a shutdown has already failed the job.
        let job = lock(&self.activity().jobs).remove(&task);
        job.inspect(|job| job.end(panic.map(Failure::Panicked)));
        if let Some(message) = message {
            self.panicked.borrow_mut().extend(started.map(|started| started.task));
            // The job's handle has the payload. Panic again so that the kernel's counters and
            // listener see a failed task.
            panic::resume_unwind(Box::new(message));
        }
    }
}

/// Turns a panic, as of a user's poller or listener, into a failure.
fn catch(f: impl FnOnce() -> Result<(), Failure>) -> Result<(), Failure> {
    panic::catch_unwind(AssertUnwindSafe(f)).map_err(|payload| Failure::Panicked(payload.into()))?
}
