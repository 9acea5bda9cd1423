//! Timeouts and shields.

use core::time::Duration;

use super::Expire;
use crate::base::{Elapsed, Instant, Result, usage};
use crate::kernel::{Bounds, Cx, Region};

impl Cx {
    /// Runs `f`, whose blocking calls fail once `duration` has passed.
    ///
    /// Inside, they fail with [`Cancelled`](crate::Error::Cancelled). If `f` returns that error, it
    /// is [replaced](Expire) by [`TimedOut`](crate::Error::TimedOut). A value or any other error is
    /// returned as it is, so nothing is lost. Timeouts nest, and each reports only its own expiry:
    /// that of an outer one passes through as `Cancelled`.
    ///
    /// For an error type that does not convert from cokern's, use [`Cx::time_limit`].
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
        self.time_limit_at(deadline, f).unwrap_or_else(|elapsed| Err(elapsed.error.expire()))
    }

    /// [`Cx::timeout`] for any error type. The expiry is the outer error, and `f`'s result is inside.
    ///
    /// A value is never an expiry, however late it comes. Nor is an error, unless the limit has made
    /// one of `f`'s blocking calls fail, or a [`scope`](Cx::scope) in `f` has outlasted it. The
    /// task's cancellation and the expiry of an outer limit come out as `f`'s own error.
    ///
    /// ```
    /// # use core::time::Duration;
    /// # let mut kernel = cokern::Kernel::new(cokern_mock::Mock::new());
    /// # let task = kernel.spawn(|cx| {
    /// let nap = |seconds| cx.sleep(Duration::from_secs(seconds)).map_err(|_| "woken");
    /// let limit = Duration::from_secs(2);
    /// assert_eq!(cx.time_limit(limit, || nap(1)), Ok(Ok(())));
    /// assert_eq!(cx.time_limit(limit, || nap(1).and(Err::<(), _>("lost"))), Ok(Err("lost")));
    /// assert_eq!(cx.time_limit(limit, || nap(3)).unwrap_err().error, "woken");
    /// # }).unwrap();
    /// # kernel.join(task).unwrap();
    /// ```
    ///
    /// # Errors
    /// [`Elapsed`], with the error that `f` returned.
    #[inline]
    pub fn time_limit<T, E>(
        &self,
        duration: Duration,
        f: impl FnOnce() -> Result<T, E>,
    ) -> Result<Result<T, E>, Elapsed<E>> {
        self.time_limit_at(self.now() + duration, f)
    }

    /// [`Cx::time_limit`] with a point in time.
    ///
    /// # Errors
    /// As [`Cx::time_limit`].
    #[inline]
    pub fn time_limit_at<T, E>(
        &self,
        deadline: Instant,
        f: impl FnOnce() -> Result<T, E>,
    ) -> Result<Result<T, E>, Elapsed<E>> {
        usage::TIMEOUTS.note();
        let region = Region::enter(self, Bounds { deadline, shielded: false });
        match f() {
            Err(error) if region.as_ref().is_some_and(Region::has_expired) => {
                Err(Elapsed { error })
            }
            outcome => Ok(outcome),
        }
    }

    /// Runs `f` with the task's cancellation and timeouts held back, so that it can clean up. They
    /// apply again afterwards. A timeout inside `f` works as usual, and is wise.
    #[inline]
    pub fn shield<T>(&self, f: impl FnOnce() -> T) -> T {
        let _region = Region::enter(self, Bounds { deadline: Instant::NEVER, shielded: true });
        f()
    }
}
