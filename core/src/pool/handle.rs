//! Joining and cancelling a job.

#![allow(unsafe_code)]

use core::marker::PhantomData;
use core::mem::ManuallyDrop;
use core::{fmt, ptr};

use super::record::{Record, Stage};
use super::state::State;
use crate::base::counted::Counted;
use crate::base::{Error, Failure, Result};
use crate::inspect::TaskId;
use crate::kernel::{Cx, Wait, WaiterList};
use crate::select::arms::{Ends, JobArm};
use crate::select::{Case, Target};

/// The right to join or cancel a job of a [`Pool`](super::Pool). Dropping it
/// [detaches](Self::detach) the job.
#[must_use = "the job's result, even an error, is lost unless it is joined; `detach` it to say so"]
pub struct JobHandle<T> {
    // Dropped first, since the pool's storage holds it.
    record: Counted<Record>,
    pool: Counted<State>,
    result: PhantomData<*mut T>,
}

impl<T: 'static> JobHandle<T> {
    #[inline]
    pub(super) fn new(record: Counted<Record>, pool: Counted<State>) -> Self {
        Self { record, pool, result: PhantomData }
    }

    /// Blocks until the job has finished, and returns its result.
    ///
    /// # Errors
    /// [`Failure::Panicked`] if it panicked; [`Error::NeverStarted`] if it was cancelled before it
    /// started. If it has not finished, as [any blocking call](Cx#errors-of-blocking-calls), and it is
    /// then detached; call [`wait`](Self::wait) first to keep the handle.
    #[track_caller]
    pub fn join(self, cx: &Cx) -> Result<T, Failure> {
        self.wait(cx)?;
        self.take_result()
    }

    /// The job's result, or the handle back if it has not finished.
    pub fn try_join(self) -> Result<Result<T, Failure>, Self> {
        if self.is_finished() { Ok(self.take_result()) } else { Err(self) }
    }

    fn take_result(&self) -> Result<T, Failure> {
        let value = self.record.payload.take();
        value.ok_or_else(|| {
            self.record.panic.take().map_or(Error::NeverStarted.into(), Failure::Panicked)
        })
    }
}

impl<T> JobHandle<T> {
    /// Blocks until the job has finished. Several tasks may wait at once.
    ///
    /// # Errors
    /// If it has not finished, as [any blocking call](Cx#errors-of-blocking-calls). The job goes on.
    #[track_caller]
    pub fn wait(&self, cx: &Cx) -> Result<()> {
        // SAFETY: the task is not kept.
        let begun = unsafe { cx.begin_unchecked("JobHandle::join") };
        if self.is_finished() {
            return Ok(());
        }
        begun?;
        let wait = Wait::new("JobHandle::join");
        // A `TaskId` is unique only within a kernel.
        let wait = if *cx == self.pool.cx { wait.for_task(&self.record.worker) } else { wait };
        self.record.joiners.wait(cx, &wait)
    }

    /// Lets the job go on alone, and throws its result away.
    #[inline]
    pub fn detach(self) {
        // The common case of `drop`, which is too large for the compiler to inline.
        if !self.is_finished() {
            self.record.has_handle.set(false);
            let this = ManuallyDrop::new(self);
            // SAFETY: each is moved out once, and `this` is never dropped.
            drop(unsafe { (ptr::read(&this.record), ptr::read(&this.pool)) });
        }
    }

    /// If the job has not started, it is dropped instead. If it has, its blocking calls fail with
    /// [`Error::Cancelled`]. No other job is affected.
    pub fn cancel(&self) {
        if let Some(worker) = self.record.worker.get() {
            self.pool.worker_set.cancel(worker);
            self.pool.cx.scheduler().alert_embedder();
        } else if self.record.stage.get() == Stage::Queued {
            self.record.stage.set(Stage::Revoked);
        }
    }

    /// Whether the job has finished.
    #[inline]
    pub fn is_finished(&self) -> bool {
        self.record.stage.get() == Stage::Finished
    }
}

impl<T> Target for JobHandle<T> {
    fn is_ready(&self) -> bool {
        self.is_finished()
    }

    unsafe fn waiters(&self) -> &WaiterList {
        self.record.joiners.list()
    }

    fn task(&self, cx: &Cx) -> Option<TaskId> {
        self.record.worker.get().filter(|_| *cx == self.pool.cx)
    }
}

impl<T> Ends<JobArm> for JobHandle<T> {
    type Value = T;

    fn case(&self) -> Case<'_> {
        // SAFETY: joiners have no slot.
        unsafe { Case::ended(self) }
    }
}

impl<'a> Case<'a> {
    /// The job of a [`JobHandle`], or of `cokern-os`'s, has finished. Its result stays in the
    /// handle.
    pub fn job<T>(job: &'a impl Ends<JobArm, Value = T>) -> Self {
        job.case()
    }
}

impl<T> Drop for JobHandle<T> {
    #[inline]
    fn drop(&mut self) {
        self.record.has_handle.set(false);
        if self.is_finished() {
            self.pool.reclaim(&self.record);
        }
    }
}

impl State {
    /// Takes back the record of a finished job whose handle is going.
    #[inline(never)]
    fn reclaim(&self, record: &Counted<Record>) {
        // Dropped last, since that runs user code.
        let (_value, panic) = (record.payload.take_any(), record.panic.take());
        if let Some(panic) = &panic
            && self.settings.panic_handler.is_none()
        {
            let (pool, message) = (self.settings.name.escape_debug(), panic.message());
            self.cx.scheduler().report(format_args!("a job of '{pool}' panicked: {message}"));
        }
        self.spares.keep(record.clone(), self.capacity.get());
    }
}

impl<T> fmt::Debug for JobHandle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JobHandle").field("finished", &self.is_finished()).finish_non_exhaustive()
    }
}
