//! The life of a worker.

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
            // Puts off the spawn's alert until the job is queued. Otherwise the host could run the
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
        if self.looking.get() == 0 && self.queued.get() > 0 {
            core::hint::cold_path();
            Alerts::after(|alerts| self.wake_idle_worker(alerts));
        }
    }

    fn work(&self, cx: &Cx) {
        let unobserved = self.worker_set.with(cx, |worker| {
            loop {
                // Only a closing kernel cancels a worker here, and its queued jobs still run.
                let _ = cx.checkpoint("Pool::next_job");
                let Some(job) = self.queue.serve(|list| list.pop()) else {
                    if self.wait_for_job(cx) {
                        continue;
                    }
                    self.looking.update(|count| count - 1);
                    Alerts::after(|alerts| self.exit_worker(alerts));
                    return None;
                };
                let unobserved = self.run(cx, worker, &job);
                // Cancellation is for good, so the next job needs another task.
                let stays = unobserved.is_none() && !worker.is_cancelled();
                self.finish(job, stays);
                if !stays {
                    return unobserved;
                }
            }
        });
        // It fails as a detached task would, for listeners and counters to see.
        if let Ok(Some(panic)) = unobserved {
            panic.resume();
        }
    }

    /// Returns the job's panic, if neither a handler nor a handle will hear of it.
    #[inline]
    fn run(&self, cx: &Cx, worker: &Worker, job: &Record) -> Option<Panic> {
        let revoked = job.stage.replace(Stage::Running(worker.id())) == Stage::Revoked;
        job.worker.set(Some(worker.id()));
        worker.busy.set(true);
        self.queued.update(|count| count - 1);
        self.looking.update(|count| count - 1);
        self.ensure_worker_awake();

        let ranked = job.priority.get() != Priority::Normal;
        if ranked {
            worker.set_priority(job.priority.get());
        }
        let outcome = unwind::catch(|| job.run.get()(job, (!revoked).then_some(cx)));
        let unobserved = outcome.err().and_then(|panic| self.report(job, panic));
        if ranked {
            worker.set_priority(Priority::Normal);
        }
        worker.busy.set(false);
        unobserved
    }

    #[cold]
    fn report(&self, job: &Record, panic: Panic) -> Option<Panic> {
        let handler = self.settings.panic_handler.as_ref();
        if let Some(handler) = handler {
            unwind::discard(unwind::catch(|| handler.call(&panic)));
        }
        match (job.has_handle.get(), handler) {
            (true, _) => job.panic.set(Some(panic)),
            (false, Some(_)) => unwind::discard(panic),
            (false, None) => return Some(panic),
        }
        None
    }

    #[inline]
    fn finish(&self, job: Counted<Record>, worker_stays: bool) {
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
            if worker_stays {
                self.looking.update(|count| count + 1);
            } else {
                self.exit_worker(alerts);
            }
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
        let Err(error) = self.resting.wait(cx, &Wait::new("Pool::next_job").until(until)) else {
            return true;
        };
        self.looking.update(|count| count + 1);
        self.queued.get() > 0 || error == Error::TimedOut && kept()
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
