//! A limit on unfinished jobs, across all cores.

use std::fmt;
use std::sync::Arc;

use cokern::{Cx, Error, Rejected, Result};

use super::{Handle, JobHandle};
use crate::sync::{Caller, PermitCounter, lock};

/// Runs jobs on a runtime's cores, with at most a given number unfinished. Any task or thread can
/// submit, and clones are the same pool. Dropping it leaves its jobs running.
#[derive(Clone)]
pub struct Pool {
    runtime: Handle,
    permits: Arc<PermitCounter>,
}

/// One unit of a pool's capacity, released on drop.
pub(super) struct Permit(Arc<PermitCounter>);

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.release();
    }
}

impl fmt::Debug for Permit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Place").finish_non_exhaustive()
    }
}

impl Pool {
    /// A pool for `capacity` jobs at a time. With zero it admits none until that is raised.
    pub fn new(runtime: &Handle, capacity: usize) -> Self {
        let permits = Arc::new(PermitCounter::new(capacity));
        runtime.register_pool(&permits);
        Self { runtime: runtime.clone(), permits }
    }

    /// Blocks until the pool has room, and spawns the job on any core.
    ///
    /// # Errors
    /// Hands `function` back with [`Error::Closed`] if the pool or its runtime is closed; with
    /// [`Error::WouldBlock`] if one of the pool's own jobs would have to wait, which could be for
    /// ever; or as [any blocking call](Caller#errors-of-blocking-calls).
    #[track_caller]
    pub fn submit<'c, F, T>(
        &self,
        caller: impl Into<Caller<'c>>,
        function: F,
    ) -> Result<JobHandle<T>, Rejected<F>>
    where
        F: FnOnce(&Cx) -> T + Send + 'static,
        T: Send + 'static,
    {
        if let Err(error) = self.runtime.0.origin.check() {
            return Err(Rejected::new(function, error));
        }
        let caller = caller.into();
        let admitted = match self.is_own_job(caller) {
            true => caller.checkpoint("Pool::submit").and_then(|()| self.permits.try_acquire()),
            false => self.permits.acquire(caller, "Pool::submit", || ()),
        };
        self.spawn(admitted, function)
    }

    /// Spawns the job if the pool has room.
    ///
    /// # Errors
    /// Hands `function` back with [`Error::WouldBlock`] or [`Error::Closed`].
    pub fn try_submit<F, T>(&self, function: F) -> Result<JobHandle<T>, Rejected<F>>
    where
        F: FnOnce(&Cx) -> T + Send + 'static,
        T: Send + 'static,
    {
        self.spawn(self.permits.try_acquire(), function)
    }

    /// Blocks until no job is unfinished.
    ///
    /// # Errors
    /// [`Error::WouldBlock`] in one of the pool's own jobs; otherwise as
    /// [any blocking call](Caller#errors-of-blocking-calls). The jobs go on.
    #[track_caller]
    pub fn wait<'c>(&self, caller: impl Into<Caller<'c>>) -> Result<()> {
        self.runtime.0.origin.check()?;
        let caller = caller.into();
        if self.is_own_job(caller) {
            return Err(Error::WouldBlock);
        }
        self.permits.drain(caller, "Pool::wait")
    }

    /// Makes waiting and later submits fail. Jobs that were admitted go on.
    pub fn close(&self) {
        self.permits.close();
    }

    /// Whether it or its runtime is closed.
    pub fn is_closed(&self) -> bool {
        self.permits.permits().closed
    }

    /// Changes the capacity. Lowering it stops no job.
    pub fn set_capacity(&self, capacity: usize) {
        self.permits.change(|permits| permits.capacity = capacity);
    }

    /// The most jobs that it admits at a time.
    pub fn capacity(&self) -> usize {
        self.permits.permits().capacity
    }

    /// The number of jobs that were admitted and have not ended.
    pub fn running(&self) -> usize {
        self.permits.permits().taken
    }

    /// The number of submits that wait for room.
    pub fn waiting(&self) -> usize {
        self.permits.permits().takers.len()
    }

    fn spawn<F, T>(&self, admitted: Result<()>, function: F) -> Result<JobHandle<T>, Rejected<F>>
    where
        F: FnOnce(&Cx) -> T + Send + 'static,
        T: Send + 'static,
    {
        if let Err(error) = admitted {
            return Err(Rejected::new(function, error));
        }
        let mut job = self.runtime.job();
        job.permit = Some(Permit(Arc::clone(&self.permits)));
        job.spawn(function)
    }

    fn is_own_job(&self, caller: Caller<'_>) -> bool {
        let here = self.runtime.current_core().zip(caller.cx().and_then(Cx::root_task_id));
        here.is_some_and(|(core, task)| {
            (lock(&self.runtime.0.activity[core].jobs).get(&task))
                .is_some_and(|job| job.has_permit(|permit| Arc::ptr_eq(&permit.0, &self.permits)))
        })
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Pool").field("capacity", &self.capacity()))
            .field("running", &self.running())
            .finish_non_exhaustive()
    }
}
