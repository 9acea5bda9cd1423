//! Timeouts and shields.

use core::time::Duration;

use super::Expire;
use crate::base::{Instant, Result, usage};
use crate::kernel::{Bounds, Cx, Region};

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
        let region = Region::enter(self, Bounds { deadline, shielded: false });
        f().map_err(|error| match &region {
            Some(region) if region.has_expired() => error.expire(),
            _ => error,
        })
    }

    /// Runs `f` with the task's cancellation and timeouts held back, so that it can clean up. They
    /// apply again afterwards. A timeout inside `f` works as usual, and is wise.
    #[inline]
    pub fn shield<T>(&self, f: impl FnOnce() -> T) -> T {
        let _region = Region::enter(self, Bounds { deadline: Instant::NEVER, shielded: true });
        f()
    }
}
