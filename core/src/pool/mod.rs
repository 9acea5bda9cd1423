//! A pool that bounds how many jobs run at a time, and reuses their tasks.
//!
//! ```
//! use cokern::pool::Pool;
//! # let mut kernel = cokern::Kernel::new(cokern_mock::Mock::new());
//! # let task = kernel.spawn(|cx| {
//! let pool = Pool::new(cx, 4)?;
//! let square = pool.submit(cx, |_| 12 * 12)?;
//! assert_eq!(square.join(cx)?, 144);
//! # Ok::<(), cokern::Failure>(()) }).unwrap();
//! # kernel.join(task).unwrap().unwrap();
//! ```

mod builder;
mod erased;
mod handle;
mod record;
mod state;
mod submit;
mod worker;
mod worker_set;

use core::fmt;
use core::time::Duration;

pub use builder::{PoolBuilder, PoolStorage};
pub use handle::JobHandle;
use state::State;
pub use submit::JobBuilder;

use crate::base::counted::Counted;
use crate::base::{Error, Instant, Result};
use crate::kernel::{Alerts, Cx, Wait};

/// Runs up to a set number of jobs at a time, on worker tasks that are made on demand, reused, and
/// retired when idle. A job may block, and holds up no other by that.
///
/// Clones are handles to the same pool. Dropping the last one [closes](Pool::close) it. Jobs see
/// their worker's coroutine-locals, as left by earlier jobs.
pub struct Pool(Counted<State>);

impl Pool {
    /// The most jobs that run at a time.
    pub fn capacity(&self) -> usize {
        self.0.capacity.get()
    }

    /// Changes the capacity. Raising it lets waiting submitters in. Lowering it stops no job.
    ///
    /// # Errors
    /// [`Error::InvalidInput`] for zero; [`Error::NoStorage`] for more than its [`PoolStorage`] holds.
    pub fn set_capacity(&self, capacity: usize) -> Result<()> {
        if capacity == 0 {
            return Err(Error::InvalidInput);
        }
        if self.0.spares.fixed.is_some_and(|room| capacity > room) {
            return Err(Error::NoStorage);
        }
        self.0.capacity.set(capacity);
        Alerts::after(|alerts| {
            self.0.admit_waiting(alerts);
            (capacity..self.0.workers.get()).all(|_| self.0.wake_idle_worker(alerts));
        });
        Ok(())
    }

    /// The number of jobs that have been let in and have not finished.
    pub fn running(&self) -> usize {
        self.0.admitted.get()
    }

    /// The number of workers that have no job.
    pub fn idle(&self) -> usize {
        self.0.workers.get() - self.0.unfinished.get()
    }

    /// The number of submitters that wait for room.
    pub fn waiting(&self) -> usize {
        self.0.waiting.get()
    }

    /// Blocks until a moment at which no job is unfinished. Others may have submitted more since.
    ///
    /// # Errors
    /// [`Error::WouldBlock`] in one of the pool's own jobs; otherwise as
    /// [any blocking call](Cx#errors-of-blocking-calls). The jobs go on.
    #[track_caller]
    pub fn wait(&self, cx: &Cx) -> Result<()> {
        let drains = self.0.times_drained.get();
        let done = || self.running() == 0 || self.0.times_drained.get() != drains;
        self.watch(cx, "Pool::wait", Instant::NEVER, done)
    }

    /// [Cancels](JobHandle::cancel) every job that has been submitted. The pool stays open.
    pub fn cancel_all(&self) {
        self.0.queue.revoke();
        self.0.worker_set.cancel_busy();
        self.0.cx.scheduler().alert_embedder();
    }

    /// Makes submits fail with [`Error::Closed`], also those that wait. Jobs that have been let in
    /// run to their end, and then the workers leave.
    pub fn close(&self) {
        self.0.close();
    }

    /// Whether it is closed.
    pub fn is_closed(&self) -> bool {
        self.0.closed.get()
    }

    /// [Closes](Pool::close) the pool, and blocks for at most `grace` until its jobs have finished
    /// and its workers have left, or until it is reopened.
    ///
    /// # Errors
    /// [`Error::TimedOut`]; otherwise as [`wait`](Pool::wait). The pool is closed all the same, and
    /// its jobs go on: [`cancel_all`](Pool::cancel_all) hurries them.
    #[track_caller]
    pub fn shutdown(&self, cx: &Cx, grace: Duration) -> Result<()> {
        self.close();
        let done = || self.running() + self.0.workers.get() == 0 || !self.is_closed();
        self.watch(cx, "Pool::shutdown", cx.now() + grace, done)
    }

    /// Opens the pool again, and replaces any preallocated workers that have left.
    ///
    /// # Errors
    /// The reason why a worker could not be spawned. The pool is open all the same.
    pub fn reopen(&self) -> Result<()> {
        let preallocated = self.0.settings.preallocated.min(self.capacity());
        self.0.closed.set(false);
        Alerts::after(|alerts| {
            self.0.watchers.grant_all(alerts);
            State::spawn_workers(&self.0, preallocated, alerts)
        })?;
        self.0.spares.resize(preallocated);
        Ok(())
    }

    #[track_caller]
    fn watch(
        &self,
        cx: &Cx,
        operation: &'static str,
        deadline: Instant,
        done: impl Fn() -> bool,
    ) -> Result<()> {
        cx.checkpoint(operation)?;
        self.0.check_outsider(cx)?;
        while !done() {
            self.0.watchers.wait(cx, &Wait::new(operation).until(deadline))?;
        }
        Ok(())
    }
}

impl Clone for Pool {
    fn clone(&self) -> Self {
        let state = self.0.clone();
        state.handles.update(|count| count + 1);
        Self(state)
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.0.handles.update(|count| count - 1);
        if self.0.handles.get() == 0 {
            self.close();
        }
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Pool").field("capacity", &self.capacity()))
            .field("running", &self.running())
            .field("idle", &self.idle())
            .field("waiting", &self.waiting())
            .field("closed", &self.is_closed())
            .finish()
    }
}
