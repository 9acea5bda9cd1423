//! Timeouts and shields.

use core::time::Duration;

use crate::base::{Error, Instant, Rejected, Result};
use crate::inspect::TaskId;
use crate::kernel::{Cx, Status, TaskPtr};

/// An error that can say that a [`timeout`](Cx::timeout) expired. Any that converts from [`Error`]
/// can, and so can [`Rejected`], which keeps its value.
pub trait Expire {
    /// Turns the error that the expiry caused into the one that reports it.
    fn expire(self) -> Self;
}

impl<E: From<Error>> Expire for E {
    fn expire(self) -> Self {
        Error::TimedOut.into()
    }
}

impl<T> Expire for Rejected<T> {
    fn expire(self) -> Self {
        Self { error: Error::TimedOut, ..self }
    }
}

/// What bounds a task's blocking calls.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Bounds {
    pub(super) deadline: Instant,
    pub(super) shielded: bool,
}

impl Bounds {
    #[inline]
    pub(super) fn of(task: TaskPtr) -> Self {
        Self { deadline: task.deadline.get(), shielded: task.is(Status::SHIELDED) }
    }

    #[inline]
    pub(super) fn apply(self, task: TaskPtr) {
        task.deadline.set(self.deadline);
        task.set(Status::SHIELDED, self.shielded);
    }
}

/// Puts the outer bounds back when dropped.
struct Region<'a> {
    cx: &'a Cx,
    id: TaskId,
    outer: Bounds,
    inner: Bounds,
    interrupted_before: bool,
}

impl<'a> Region<'a> {
    #[inline]
    fn enter(cx: &'a Cx, task: TaskPtr, inner: Bounds) -> Self {
        let (outer, interrupted_before) = (Bounds::of(task), task.is(Status::INTERRUPTED));
        inner.apply(task);
        task.set(Status::INTERRUPTED, false);
        Self { cx, id: task.id, outer, inner, interrupted_before }
    }

    /// The task, unless a coroutine has suspended inside the region, which ends it.
    #[inline]
    fn task(&self) -> Option<TaskPtr> {
        self.cx.task_here().filter(|&task| task.id == self.id && Bounds::of(task) == self.inner)
    }

    /// Whether a call failed because of this region's deadline, and of nothing further out.
    fn take_own_expiry(&self) -> bool {
        let (Some(task), now) = (self.task(), self.cx.scheduler().now.get()) else { return false };
        let own =
            task.is(Status::INTERRUPTED) && !task.feels_cancelled() && self.outer.deadline > now;
        if own {
            task.set(Status::INTERRUPTED, false);
        }
        own && self.inner.deadline <= now
    }
}

impl Drop for Region<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(task) = self.task() {
            self.outer.apply(task);
            if self.interrupted_before {
                task.set(Status::INTERRUPTED, true);
            }
        }
    }
}

impl Cx {
    /// Runs `f`, whose blocking calls fail once `duration` has passed.
    ///
    /// Inside, they fail with [`Error::Cancelled`]. If `f` then returns an error, it is replaced by
    /// [`Error::TimedOut`]; a value is returned as it is, so nothing is lost. Timeouts nest, and each
    /// reports only its own expiry: that of an outer one passes through as `Cancelled`.
    ///
    /// ```
    /// # use core::time::Duration;
    /// # use cokern::{Error, Kernel};
    /// # let mut kernel = Kernel::new(cokern_mock::Mock::new());
    /// # let task = kernel.spawn(|cx| {
    /// let slow = cx.timeout(Duration::from_secs(1), || cx.sleep(Duration::from_secs(2)));
    /// assert_eq!(slow, Err(Error::TimedOut));
    /// # }).unwrap();
    /// # kernel.join(task).unwrap();
    /// ```
    ///
    /// # Errors
    /// Those of `f`, as above.
    #[inline]
    pub fn timeout<T, E: Expire>(
        &self,
        duration: Duration,
        f: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E> {
        self.timeout_at(self.now() + duration, f)
    }

    /// [`Cx::timeout`] with a point in time.
    ///
    /// # Errors
    /// As [`Cx::timeout`].
    #[inline]
    pub fn timeout_at<T, E: Expire>(
        &self,
        deadline: Instant,
        f: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E> {
        let region = self.task_here().map(|task| {
            let outer = Bounds::of(task);
            Region::enter(self, task, Bounds { deadline: deadline.min(outer.deadline), ..outer })
        });
        f().map_err(|error| match &region {
            Some(region) if region.take_own_expiry() => error.expire(),
            _ => error,
        })
    }

    /// Runs `f` with the task's cancellation and timeouts held back, so that it can clean up. They
    /// apply again afterwards. A timeout inside `f` works as usual, and is wise.
    #[inline]
    pub fn shield<T>(&self, f: impl FnOnce() -> T) -> T {
        let bounds = Bounds { deadline: Instant::NEVER, shielded: true };
        let _region = self.task_here().map(|task| Region::enter(self, task, bounds));
        f()
    }
}
