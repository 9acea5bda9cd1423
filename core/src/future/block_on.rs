//! Waiting for a future in a task.

#![allow(unsafe_code)]

use core::cell::Cell;
use core::pin::pin;
use core::task::{Context, Poll, Waker};

use crate::base::unwind::Defer;
use crate::base::{Error, LARGE_FRAME, Result, probe_stack};
use crate::kernel::{Cx, WakeUser};

impl Cx {
    /// Blocks the calling task, and no other, until `future` is ready. It is polled on the task's
    /// stack, and may be woken from any thread.
    ///
    /// # Errors
    /// As [any blocking call](Cx#errors-of-blocking-calls). The future has the last word, and is
    /// then dropped; pass a pinned reference to keep it.
    #[track_caller]
    #[cfg_attr(microcontroller, inline(always))]
    pub fn block_on<F: IntoFuture>(&self, future: F) -> Result<F::Output> {
        probe_stack(LARGE_FRAME.max(size_of::<F::IntoFuture>() + 128));
        self.poll_to_end(future)
    }

    #[cfg_attr(microcontroller, inline(never))]
    #[cfg_attr(not(microcontroller), inline(always))]
    #[track_caller]
    fn poll_to_end<F: IntoFuture>(&self, future: F) -> Result<F::Output> {
        self.checkpoint("block_on")?;
        let took_wake = Cell::new(false);
        // This call may be inside the poll of another future, to which a wake that it took may belong.
        let _pass_on = Defer(|| {
            // SAFETY: the task is not kept.
            if let Some(task) = unsafe { self.own_task() }.ok().filter(|_| took_wake.get()) {
                task.return_poll_wake();
            }
        });
        let mut future = pin!(future.into_future());
        loop {
            // SAFETY: the waker keeps the control block alive during the poll, and the task is then
            // looked up again.
            let task = unsafe { self.own_task() }?;
            let waker = Waker::from(task.waker());
            took_wake.update(|took| task.take_wake(WakeUser::Poll) || took);
            if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
                return Ok(output);
            }
            // SAFETY: as above.
            if unsafe { self.own_task() }? != task {
                continue;
            }
            // Gone before the park, which can then tell whether the future has kept a waker.
            drop(waker);
            self.check_interruption(task)?;
            let interrupted = task.is_interrupted();
            match self.await_wake("block_on", WakeUser::Poll) {
                Ok(()) => took_wake.set(true),
                // The future gets one more poll, since its wake may still be in the inbox.
                Err(Error::Cancelled) => task.set_interrupted(interrupted),
                Err(error) => return Err(error),
            }
        }
    }
}
