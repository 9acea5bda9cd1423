//! Waiting for a change to what a mutex guards.

use super::MutexGuard;
use crate::base::{Rejected, Result};
use crate::kernel::{Cx, Wait, WaitQueue};

/// Lets tasks wait for a change to what a [`Mutex`](super::Mutex) guards. They are notified in order
/// of arrival, and never spuriously.
#[derive(Debug, Default)]
pub struct Condvar {
    waiters: WaitQueue,
}

impl Condvar {
    /// A condition variable on which nobody waits.
    pub const fn new() -> Self {
        Self { waiters: WaitQueue::new() }
    }

    /// Unlocks, blocks until notified, and locks again.
    ///
    /// # Errors
    /// As [any blocking call](Cx#errors-of-blocking-calls); the task has then used up no
    /// notification. The error holds the guard: neither cancellation nor a timeout cuts short the
    /// wait to lock again.
    #[track_caller]
    pub fn wait<'a, T: ?Sized>(
        &self,
        cx: &Cx,
        guard: MutexGuard<'a, T>,
    ) -> Result<MutexGuard<'a, T>, Rejected<MutexGuard<'a, T>>> {
        if let Err(error) = cx.checkpoint("Condvar::wait") {
            return Err(Rejected { value: guard, error });
        }
        let mutex = guard.mutex;
        let waited = self.waiters.wait_after(cx, &Wait::new("Condvar::wait"), || drop(guard));
        let guard = mutex.relock(cx);
        match waited {
            Ok(()) => Ok(guard),
            Err(error) => Err(Rejected { value: guard, error }),
        }
    }

    /// [Waits](Self::wait) for as long as `condition` holds.
    ///
    /// # Errors
    /// As [`wait`](Self::wait).
    #[track_caller]
    pub fn wait_while<'a, T: ?Sized>(
        &self,
        cx: &Cx,
        mut guard: MutexGuard<'a, T>,
        mut condition: impl FnMut(&mut T) -> bool,
    ) -> Result<MutexGuard<'a, T>, Rejected<MutexGuard<'a, T>>> {
        while condition(&mut guard) {
            guard = self.wait(cx, guard)?;
        }
        Ok(guard)
    }

    /// Notifies the task that has waited longest, if there is one.
    pub fn notify_one(&self) {
        self.waiters.notify_one();
    }

    /// Notifies every task that waits.
    pub fn notify_all(&self) {
        self.waiters.notify_all();
    }
}
