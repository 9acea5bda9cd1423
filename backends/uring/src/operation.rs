//! One operation of a task, from its submission to its last completion.
//!
//! Linux uses the task's own buffers, so the task must not continue before that completion. A
//! cancelled task asks Linux to stop the operation, and still waits for its completion.

#![allow(unsafe_code)]

use std::time::Duration;

use cokern::kernel::{SingleWaiter, Wait};
use cokern::{Cx, Error, Result};
use io_uring::squeue;

use crate::key::Key;
use crate::ring::{CompletionSlot, Ring, WaitLimit};

/// Linux cannot cancel an operation that is between two attempts, so the request is repeated this
/// often.
const CANCEL_AGAIN_AFTER: Duration = Duration::from_millis(100);

/// A submitted operation, whose memory Linux may be using. Dropping it blocks until that has ended.
struct InFlight<'a> {
    ring: &'a Ring,
    slot: &'a CompletionSlot,
}

impl Ring {
    /// Submits `entry`, parks in `waiter` until it completes, and returns its result. If `waiter` is
    /// notified sooner and `is_wanted` then fails, the operation is given up with that error.
    ///
    /// [`Error::WouldBlock`] means that nothing has happened.
    ///
    /// # Safety
    /// What `entry` points to is valid for its use during this call.
    #[inline(always)]
    pub(crate) unsafe fn perform(
        &self,
        cx: &Cx,
        entry: squeue::Entry,
        waiter: &SingleWaiter,
        wait: &Wait<'_>,
        is_wanted: impl Fn() -> Result<()>,
    ) -> Result<usize> {
        let slot = CompletionSlot::new(waiter);
        // SAFETY: `in_flight` keeps this frame alive until the completion. If the task is leaked,
        // neither its frames nor what they borrow are freed.
        unsafe { self.push(entry, Key::Task(&slot)) }?;
        let in_flight = InFlight { ring: self, slot: &slot };
        let mut reason = Error::WouldBlock;
        while slot.result().is_none() {
            if let Err(error) = waiter.wait(cx, wait).and_then(|()| is_wanted()) {
                reason = error;
                in_flight.cancel(cx, waiter, wait);
                break;
            }
        }
        drop(in_flight);
        match slot.result().ok_or(Error::Forked)? {
            count @ 0.. => Ok(count as usize),
            code if [libc::ECANCELED, libc::EINTR, libc::EAGAIN].contains(&-code) => Err(reason),
            code => Err(Error::from_errno(-code)),
        }
    }
}

impl InFlight<'_> {
    /// Cancels the operation, and parks until it has ended, if the task can park.
    #[cold]
    fn cancel(&self, cx: &Cx, waiter: &SingleWaiter, wait: &Wait<'_>) {
        while self.slot.result().is_none() && self.ring.cancel(Key::Task(self.slot)).is_ok() {
            let wait = wait.uncancellable().until(cx.now() + CANCEL_AGAIN_AFTER);
            // Queueing the cancellation may have reaped the result.
            if self.slot.result().is_none()
                && waiter.wait(cx, &wait).is_err_and(|error| error != Error::TimedOut)
            {
                return;
            }
        }
    }

    /// For a task that cannot park: blocks the whole thread until the operation has ended. It is
    /// `extern "C"` so that a panic aborts, and does not free a frame that Linux still writes to.
    #[cold]
    extern "C" fn cancel_blocking(&self) {
        while self.slot.result().is_none() {
            let ring = self.ring;
            let round = (ring.cancel(Key::Task(self.slot)))
                .and_then(|()| ring.enter(WaitLimit::For(CANCEL_AGAIN_AFTER)))
                .and_then(|()| ring.reap());
            match round {
                Ok(()) => {}
                // Linux writes to the parent's memory, not to this child's copy.
                Err(Error::Forked) => return,
                Err(error) => {
                    cokern::report(format_args!(
                        "io_uring failed while it was using a task's buffer: {error}"
                    ));
                    std::process::abort();
                }
            }
        }
    }
}

impl Drop for InFlight<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.slot.result().is_none() {
            self.cancel_blocking();
        }
    }
}
