//! Submitting a job.

use super::erased::Erased;
use super::record::Record;
use super::state::State;
use super::{JobHandle, Pool};
use crate::base::counted::Counted;
use crate::base::{Error, Instant, Rejected, Result};
use crate::kernel::{Alerts, Cx, Priority, Wait};

/// The settings of a new job. Made by [`Pool::job`].
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct JobBuilder<'a> {
    pool: &'a Pool,
    priority: Priority,
    deadline: Instant,
}

impl JobBuilder<'_> {
    /// Sets its priority: among submitters that wait, among jobs that have not started, and among
    /// the kernel's tasks while it runs. As there, none starves.
    #[inline]
    pub fn priority(self, priority: Priority) -> Self {
        Self { priority, ..self }
    }

    /// Stops waiting for room at `deadline`, with [`Error::TimedOut`]. It does not limit the job.
    #[inline]
    pub fn deadline(self, deadline: Instant) -> Self {
        Self { deadline, ..self }
    }

    /// Blocks until the pool has room, and queues `function`. The job inherits neither the caller's
    /// cancellation nor its timeouts.
    ///
    /// # Errors
    /// Hands `function` back:
    /// - with [`Error::Full`] if [too many](super::PoolBuilder::max_waiting) wait already;
    /// - with [`Error::WouldBlock`] if the pool is full and the caller is one of its own jobs, which
    ///   could wait for ever;
    /// - for [`try_submit`](Self::try_submit)'s other reasons, or as
    ///   [any blocking call](Cx#errors-of-blocking-calls).
    #[inline]
    #[track_caller]
    pub fn submit<F, T>(self, cx: &Cx, function: F) -> Result<JobHandle<T>, Rejected<F>>
    where
        F: FnOnce(&Cx) -> T + 'static,
        T: 'static,
    {
        let admitted = match cx.checkpoint("Pool::submit").and_then(|()| self.pool.0.try_admit()) {
            Err(Error::WouldBlock) => {
                let wait = Wait::new("Pool::submit").until(self.deadline);
                self.pool.0.wait_for_room(cx, self.priority, &wait)
            }
            decided => decided,
        };
        self.enqueue(admitted, function)
    }

    /// Queues `function` if the pool has room. It works outside tasks too.
    ///
    /// # Errors
    /// Hands `function` back:
    /// - with [`Error::WouldBlock`] if the pool is full;
    /// - with [`Error::Closed`] if the pool or its kernel is;
    /// - with [`Error::NoStorage`] if handles hold the rest of a [`PoolStorage`](super::PoolStorage)
    ///   or, without `alloc`, if `F` or `T` is over eight words or aligned more than a `u64`;
    /// - with the reason why a worker could not be spawned.
    #[inline]
    pub fn try_submit<F, T>(self, function: F) -> Result<JobHandle<T>, Rejected<F>>
    where
        F: FnOnce(&Cx) -> T + 'static,
        T: 'static,
    {
        self.enqueue(self.pool.0.try_admit(), function)
    }

    #[inline]
    fn enqueue<F, T>(self, admitted: Result<()>, function: F) -> Result<JobHandle<T>, Rejected<F>>
    where
        F: FnOnce(&Cx) -> T + 'static,
        T: 'static,
    {
        let (pool, fits) = (&self.pool.0, Erased::accepts::<F>() && Erased::accepts::<T>());
        let (record, alerts) = match admitted.and_then(|()| State::provide(pool, fits)) {
            Ok(provided) => provided,
            Err(error) => return Err(Rejected { value: function, error }),
        };
        record.fill(function, self.priority);
        pool.queue.push(record.clone(), self.priority);
        pool.unfinished.update(|count| count + 1);
        let handle = JobHandle::new(record, pool.clone());
        pool.ensure_worker_awake();
        alerts.send();
        Ok(handle)
    }
}

impl State {
    /// Finds a worker and a record for a job that has been admitted, or else ends the admission. The
    /// alerts must wait until the job is queued.
    #[inline]
    fn provide(pool: &Counted<Self>, fits: bool) -> Result<(Counted<Record>, Alerts)> {
        let has_worker = pool.workers.get() > pool.unfinished.get();
        if fits
            && has_worker
            && !pool.cx.scheduler().is_closing()
            && let Some(record) = pool.spares.pop()
        {
            return Ok((record, Alerts::default()));
        }
        Self::provide_new(pool, fits)
    }

    #[cold]
    #[inline(never)]
    fn provide_new(pool: &Counted<Self>, fits: bool) -> Result<(Counted<Record>, Alerts)> {
        let mut alerts = Alerts::default();
        let record = if !fits {
            Err(Error::NoStorage)
        } else if pool.cx.scheduler().is_closing() {
            Err(Error::Closed)
        } else {
            Self::spawn_workers(pool, pool.unfinished.get() + 1, &mut alerts)
                .and_then(|()| pool.spares.pop().map_or_else(|| pool.spares.make(), Ok))
        };
        match record {
            Ok(record) => Ok((record, alerts)),
            Err(error) => {
                pool.release(&mut alerts);
                alerts.send();
                Err(error)
            }
        }
    }
}

impl Pool {
    /// Starts making a job with a priority, or a deadline for getting in.
    #[inline]
    pub fn job(&self) -> JobBuilder<'_> {
        JobBuilder { pool: self, priority: Priority::Normal, deadline: Instant::NEVER }
    }

    /// Blocks until the pool has room, and queues `function`.
    ///
    /// # Errors
    /// As [`JobBuilder::submit`].
    #[inline]
    #[track_caller]
    pub fn submit<F, T>(&self, cx: &Cx, function: F) -> Result<JobHandle<T>, Rejected<F>>
    where
        F: FnOnce(&Cx) -> T + 'static,
        T: 'static,
    {
        self.job().submit(cx, function)
    }

    /// Queues `function` if the pool has room.
    ///
    /// # Errors
    /// As [`JobBuilder::try_submit`].
    #[inline]
    pub fn try_submit<F, T>(&self, function: F) -> Result<JobHandle<T>, Rejected<F>>
    where
        F: FnOnce(&Cx) -> T + 'static,
        T: 'static,
    {
        self.job().try_submit(function)
    }
}
