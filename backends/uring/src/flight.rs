//! One operation of a task, from its submission to its last completion.
//!
//! The kernel uses the task's own buffers, so the task never goes on before that completion:
//! cancellation asks the kernel to stop, and then waits to hear what came of it.

#![allow(unsafe_code)]

use std::time::Duration;

use cokern::kernel::{SingleWaiter, Wait};
use cokern::{Cx, Error, Result};
use io_uring::squeue;

use crate::key::Key;
use crate::ring::{Landing, Patience, Ring};

/// A cancellation misses an operation that is between two attempts, so it is repeated this often.
const CANCEL_AGAIN_AFTER: Duration = Duration::from_millis(100);

/// While this exists, the kernel may be using the operation's memory.
struct Flight<'a> {
    ring: &'a Ring,
    landing: &'a Landing,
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
        let landing = Landing::new(waiter);
        // SAFETY: the flight keeps this frame until the completion. A frame that never ends is never
        // freed, and nor is what it borrows.
        unsafe { self.push(entry, Key::Task(&landing)) }?;
        let flight = Flight { ring: self, landing: &landing };
        let mut reason = Error::WouldBlock;
        while landing.result().is_none() {
            if let Err(error) = waiter.wait(cx, wait).and_then(|()| is_wanted()) {
                reason = error;
                flight.abandon(cx, waiter, wait);
                break;
            }
        }
        drop(flight);
        match landing.result().ok_or(Error::Forked)? {
            count @ 0.. => Ok(count as usize),
            code if [libc::ECANCELED, libc::EINTR, libc::EAGAIN].contains(&-code) => Err(reason),
            code => Err(Error::from_errno(-code)),
        }
    }
}

impl Flight<'_> {
    /// Cancels the operation, and parks until it has ended, if the task can park.
    #[cold]
    fn abandon(&self, cx: &Cx, waiter: &SingleWaiter, wait: &Wait<'_>) {
        while self.landing.result().is_none() && self.ring.cancel(Key::Task(self.landing)).is_ok() {
            let wait = wait.uncancellable().until(cx.now() + CANCEL_AGAIN_AFTER);
            // Queueing the cancellation may have reaped the result.
            if self.landing.result().is_none()
                && waiter.wait(cx, &wait).is_err_and(|error| error != Error::TimedOut)
            {
                return;
            }
        }
    }

    /// The last resort: blocks the whole thread until the operation has ended. Being `extern "C"`, it
    /// cannot unwind out of a frame that the kernel still writes to.
    #[cold]
    extern "C" fn abandon_blocking(&self) {
        while self.landing.result().is_none() {
            let ring = self.ring;
            let round = (ring.cancel(Key::Task(self.landing)))
                .and_then(|()| ring.enter(Patience::For(CANCEL_AGAIN_AFTER)))
                .and_then(|()| ring.reap());
            match round {
                Ok(()) => {}
                // The operation is the parent's, and so is the memory that it uses.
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

impl Drop for Flight<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.landing.result().is_none() {
            self.abandon_blocking();
        }
    }
}
