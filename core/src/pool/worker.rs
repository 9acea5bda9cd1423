//! The life of a worker.

use core::ops::ControlFlow::{Break, Continue};

use super::record::{Record, Stage};
use super::state::State;
use super::worker_set::Worker;
use crate::base::counted::Counted;
use crate::base::{Error, Instant, Panic, Result, unwind};
use crate::kernel::{Alerts, Cx, Priority, Wait};

impl State {
    /// Spawns workers until there are `count`. None of them runs before `alerts` are sent.
    #[cold]
    pub(super) fn spawn_workers(
        pool: &Counted<Self>,
        count: usize,
        alerts: &mut Alerts,
    ) -> Result<()> {
        while pool.workers.get() < count {
            // Puts off the spawn's alert until the job is queued. Otherwise the embedder could run the
            // new worker first, which would find no job and exit.
            alerts.add(pool.cx.scheduler());
            let (mut task, own) = (pool.cx.task().name(pool.settings.name), pool.clone());
            if let Some(bytes) = pool.settings.stack_size {
                task = task.stack_size(bytes);
            }
            task.spawn(move |cx| own.work(cx))?.detach();
            pool.workers.update(|count| count + 1);
            pool.looking.update(|count| count + 1);
        }
        Ok(())
    }

    /// Wakes the most recently idle worker, so that the others can reach `idle_timeout` and exit.
    #[inline]
    pub(super) fn wake_idle_worker(&self, alerts: &mut Alerts) -> bool {
        let woken = self.resting.grant_newest(alerts);
        self.looking.update(|count| count + usize::from(woken));
        woken
    }

    /// Wakes an idle worker if jobs are queued and none is about to take one. The running jobs may
    /// block.
    #[inline]
    pub(super) fn ensure_worker_awake(&self) {
        if self.looking.get() == 0 {
            self.wake_worker_for_queue();
        }
    }

    #[cold]
    fn wake_worker_for_queue(&self) {
        if !self.queue.is_empty() {
            Alerts::after(|alerts| self.wake_idle_worker(alerts));
        }
    }

    fn work(&self, cx: &Cx) {
        let unobserved = self.worker_set.work(cx, |worker| {
            let Some(job) = self.queue.pop() else {
                if self.wait_for_job(cx) {
                    return Continue(());
                }
                self.looking.update(|count| count - 1);
                Alerts::after(|alerts| self.exit_worker(alerts));
                return Break(None);
            };
            let unobserved = self.run(cx, worker, &job);
            // Cancellation is for good, so the next job needs another task.
            if unobserved.is_some() || worker.is_cancelled() {
                core::hint::cold_path();
                self.finish(job, |alerts| self.exit_worker(alerts));
                return Break(unobserved);
            }
            self.finish(job, |_| self.looking.update(|count| count + 1));
            Continue(())
        });
        // It fails as a detached task would, for listeners and counters to see.
        if let Ok(Some(panic)) = unobserved {
            panic.resume();
        }
    }

    /// Returns the job's panic, if neither a handler nor a handle will hear of it.
    #[inline]
    fn run(&self, cx: &Cx, worker: &Worker, job: &Record) -> Option<Panic> {
        let revoked = job.stage.replace(Stage::Running) == Stage::Revoked;
        job.worker.set(Some(worker.id()));
        worker.busy.set(true);
        self.looking.update(|count| count - 1);
        self.ensure_worker_awake();

        let ranked = job.priority.get() != Priority::Normal;
        if ranked {
            worker.set_priority(job.priority.get());
        }
        let outcome = unwind::catch(|| match revoked {
            #[cfg(feature = "libc")]
            true if self.settings.starts_cancelled_jobs => self.call_cancelled(cx, worker, job),
            true => drop(job.payload.take_any()),
            false => job.payload.call(cx, &job.has_handle),
        });
        let unobserved = outcome.err().and_then(|panic| self.report(job, panic));
        if ranked {
            worker.set_priority(Priority::Normal);
        }
        worker.busy.set(false);
        unobserved
    }

    #[cfg(feature = "libc")]
    #[cold]
    fn call_cancelled(&self, cx: &Cx, worker: &Worker, job: &Record) {
        // The embedder needs no alert, since the worker is running.
        self.worker_set.cancel(worker.id());
        job.payload.call(cx, &job.has_handle);
    }

    #[cold]
    fn report(&self, job: &Record, panic: Panic) -> Option<Panic> {
        let handler = self.settings.panic_handler.as_ref();
        if let Some(handler) = handler {
            unwind::discard(unwind::catch(|| handler.0(&panic)));
        }
        match (job.has_handle.get(), handler) {
            (true, _) => job.panic.set(Some(panic)),
            (false, Some(_)) => unwind::discard(panic),
            (false, None) => return Some(panic),
        }
        None
    }

    /// Ends `job`, and calls `next` to say what becomes of its worker before any user code runs.
    #[inline]
    fn finish(&self, job: Counted<Record>, next: impl FnOnce(&mut Alerts)) {
        Alerts::after(|alerts| {
            job.stage.set(Stage::Finished);
            job.worker.set(None);
            if job.has_handle.get() {
                job.joiners.grant_all(alerts);
                drop(job);
            } else {
                self.spares.keep(job, self.capacity.get());
            }
            self.unfinished.update(|count| count - 1);
            self.release(alerts);
            next(alerts);
        });
    }

    /// Waits for work, and returns whether the worker stays. It leaves only with the queue empty.
    #[inline(never)]
    fn wait_for_job(&self, cx: &Cx) -> bool {
        if self.closed.get() || self.workers.get() > self.capacity.get() {
            return false;
        }
        let kept = || self.workers.get() <= self.settings.preallocated;
        let until = if kept() { Instant::NEVER } else { cx.now() + self.settings.idle_timeout };
        self.looking.update(|count| count - 1);
        let rest = || self.resting.wait(cx, &Wait::new("Pool::next_job").until(until));
        let Err(error) = cx.until_drain(rest).unwrap_or(Err(Error::Cancelled)) else { return true };
        self.looking.update(|count| count + 1);
        !self.queue.is_empty() || error == Error::TimedOut && kept()
    }

    #[cold]
    fn exit_worker(&self, alerts: &mut Alerts) {
        self.workers.update(|count| count - 1);
        if self.workers.get() == self.settings.preallocated {
            self.spares.resize(self.settings.preallocated);
        }
        if self.workers.get() == 0 {
            self.watchers.grant_all(alerts);
        }
    }
}
