//! Timeouts and shields.

use core::time::Duration;

use super::Expire;
use crate::base::{Instant, Result, usage};
use crate::kernel::{Cx, Status, TaskPtr};

/// What bounds a task's blocking calls.
#[derive(Clone, Copy)]
pub(super) struct Bounds {
    pub(super) deadline: Instant,
    pub(super) shielded: bool,
}

impl Bounds {
    #[inline]
    pub(super) fn of(task: TaskPtr) -> Self {
        Self { deadline: task.deadline.get(), shielded: task.is(Status::SHIELDED) }
    }
}

/// What a timeout, a shield or a coroutine's resume puts back when it ends.
#[derive(Clone, Copy)]
pub(super) struct Outer {
    deadline: Instant,
    status: Status,
}

impl Outer {
    const INTERRUPTION: Status = Status::INTERRUPTED.union(Status::LATE_CALLS);
    const SAVED: Status = Self::INTERRUPTION.union(Status::SHIELDED).union(Status::IN_REGION);

    /// Leaves `task` with its bounds, but in no region and not yet interrupted.
    #[inline]
    pub(super) fn save(task: TaskPtr) -> Self {
        let outer = Self { deadline: task.deadline.get(), status: task.status.get() & Self::SAVED };
        task.set(Status::INTERRUPTED | Status::IN_REGION, false);
        outer
    }

    #[inline]
    pub(super) fn restore(self, task: TaskPtr) {
        let inner = task.status.replace(task.status.get().difference(Self::SAVED) | self.status);
        task.deadline.set(self.deadline);
        // An interruption counts outside only if its cause reaches that far.
        if inner.contains(Status::INTERRUPTED) && self.interrupts(task) {
            task.status.update(|status| {
                status.difference(Self::INTERRUPTION) | inner & Self::INTERRUPTION
            });
        }
    }

    fn interrupts(self, task: TaskPtr) -> bool {
        task.feels_cancelled() || self.deadline <= task.scheduler().now.get()
    }
}

/// Puts the outer bounds back when dropped.
struct Region<'a> {
    cx: &'a Cx,
    outer: Outer,
}

impl<'a> Region<'a> {
    #[inline]
    fn enter(cx: &'a Cx, task: TaskPtr, inner: Bounds) -> Self {
        let outer = Outer::save(task);
        task.deadline.set(inner.deadline);
        task.set(Status::SHIELDED, inner.shielded);
        task.set(Status::IN_REGION, true);
        Self { cx, outer }
    }

    /// The task, unless a coroutine has suspended inside the region, which ends it.
    #[inline]
    fn task(&self) -> Option<TaskPtr> {
        self.cx.task_here().filter(|task| task.is(Status::IN_REGION))
    }

    /// Whether a call failed because of this region's deadline, and of nothing further out.
    fn has_expired(&self) -> bool {
        self.task().is_some_and(|task| {
            task.is(Status::INTERRUPTED)
                && task.deadline.get() <= task.scheduler().now.get()
                && !self.outer.interrupts(task)
        })
    }
}

impl Drop for Region<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(task) = self.task() {
            self.outer.restore(task);
        }
    }
}

impl Cx {
    /// Runs `f`, whose blocking calls fail once `duration` has passed.
    ///
    /// Inside, they fail with [`Cancelled`](crate::Error::Cancelled). If `f` returns that error, it
    /// is [replaced](Expire) by [`TimedOut`](crate::Error::TimedOut). A value or any other error is
    /// returned as it is, so nothing is lost. Timeouts nest, and each reports only its own expiry:
    /// that of an outer one passes through as `Cancelled`.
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
        usage::TIMEOUTS.note();
        let region = self.task_here().map(|task| {
            let outer = Bounds::of(task);
            Region::enter(self, task, Bounds { deadline: deadline.min(outer.deadline), ..outer })
        });
        f().map_err(|error| match &region {
            Some(region) if region.has_expired() => error.expire(),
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
