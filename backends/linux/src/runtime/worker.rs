//! The loop of one core.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::panic::{self, AssertUnwindSafe};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{mem, ptr};

use cokern::inspect::TaskId;
use cokern::{Cx, Error, Failure, JoinHandle, Kernel, Panic, Result};

use super::handle::{Activity, HERE, Mail};
use super::job::{Job, discard};
use super::shutdown::Report;
use super::{Handle, watchdog};
use crate::sync::lock;

pub(super) struct Worker {
    runtime: Handle,
    core: usize,
    /// The tasks of the jobs that have not ended.
    tasks: RefCell<BTreeMap<TaskId, JoinHandle<()>>>,
}

impl Worker {
    /// Runs `core` until its runtime has shut down.
    pub(super) fn run<P>(
        runtime: Handle,
        core: usize,
        mut kernel: Kernel<P>,
        watched: bool,
    ) -> Report {
        HERE.set((Arc::as_ptr(&runtime.0), core));
        runtime.0.board.attend(core, kernel.waker());
        let worker = Rc::new(Self { runtime, core, tasks: RefCell::default() });
        let follow =
            |kernel: &mut Kernel<P>| watchdog::follow(kernel, worker.runtime.clone(), core);
        if watched {
            follow(&mut kernel);
        }
        let served = catch(|| Ok(worker.serve(&mut kernel)?));
        // If this core has failed, jobs bound to it could never run, so the others stop too.
        worker.runtime.close(None);
        if !watched {
            follow(&mut kernel);
        }
        let deadline = worker.runtime.0.deadline.get().copied().flatten();
        let grace =
            deadline.map_or(Duration::MAX, |end| end.saturating_duration_since(Instant::now()));
        let stopped = catch(|| match kernel.shutdown(grace) {
            // The tasks that are left say more.
            Err(Failure::Deadlock(_) | Failure::Error(Error::TimedOut)) => Ok(()),
            stopped => stopped,
        });
        let report = Report::of(core, kernel.cx(), served.and(stopped).err());
        worker.tasks.take();
        discard(kernel);
        let left = mem::take(&mut *lock(&worker.activity().jobs));
        left.values().for_each(|job| job.end(Some(Error::Closed.into())));
        HERE.set((ptr::null(), 0));
        report
    }

    fn activity(&self) -> &Activity {
        &self.runtime.0.activity[self.core]
    }

    fn serve<P>(self: &Rc<Self>, kernel: &mut Kernel<P>) -> Result<()> {
        let (board, core, cx) = (&self.runtime.0.board, self.core, kernel.cx().clone());
        let mut batch = Vec::new();
        while board.collect(core, &mut batch) {
            batch.drain(..).for_each(|mail| self.deliver(&cx, mail));
            if !cx.has_ready()
                && let Some(mail) = board.steal(core)
            {
                self.deliver(&cx, mail);
            }
            // With a task ready, the turn does not wait.
            let idle = !cx.has_ready();
            if idle && !board.fall_asleep(core) {
                board.wake_up(core);
                continue;
            }
            kernel.turn(|| {
                if idle {
                    board.wake_up(core);
                }
                // Tasks may keep this core for long, and a poster may have counted on it.
                if cx.has_ready() {
                    board.recruit(core);
                }
            })?;
        }
        Ok(())
    }

    fn deliver(self: &Rc<Self>, cx: &Cx, mail: Mail) {
        match mail {
            Mail::Start(job) => self.start(cx, job),
            Mail::Cancel(task) => self.tasks.borrow().get(&task).map_or((), JoinHandle::cancel),
        }
    }

    fn start(self: &Rc<Self>, cx: &Cx, Job { progress, body }: Job) {
        let (settings, worker) = (&progress.settings, Rc::clone(self));
        let mut builder = cx.task().name(&settings.name).priority(settings.priority);
        if let Some(bytes) = settings.stack_size {
            builder = builder.stack_size(bytes);
        }
        match builder.spawn(move |cx| worker.perform(cx, body)) {
            Ok(task) => {
                if progress.start(self.core, task.id()) {
                    task.cancel();
                }
                lock(&self.activity().jobs).insert(task.id(), progress);
                self.tasks.borrow_mut().insert(task.id(), task);
            }
            Err(refused) => {
                discard(refused.value);
                progress.end(Some(refused.error.into()));
            }
        }
    }

    /// The task of a job.
    fn perform(&self, cx: &Cx, body: impl FnOnce(&Cx)) {
        let panic = panic::catch_unwind(AssertUnwindSafe(|| body(cx))).err().map(Panic::from);
        let message = panic.as_ref().map(|panic| panic.message().to_owned());
        let job = cx.task_id().and_then(|task| {
            self.tasks.borrow_mut().remove(&task);
            lock(&self.activity().jobs).remove(&task)
        });
        job.expect("a job is recorded before it runs").end(panic.map(Failure::Panicked));
        if let Some(message) = message {
            // The joiner has the payload, but the kernel's counters and listener must hear too.
            panic::resume_unwind(Box::new(message));
        }
    }
}

/// A poller or a listener may panic.
fn catch(f: impl FnOnce() -> Result<(), Failure>) -> Result<(), Failure> {
    panic::catch_unwind(AssertUnwindSafe(f)).map_err(|payload| Failure::Panicked(payload.into()))?
}
