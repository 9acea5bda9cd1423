//! A place for the one task that waits for a device.
//!
//! The system's work for all other connections lies between two turns of such a task, and pushes
//! its stack out of the cache and the TLB. So the stack is fetched ahead, in two steps: the top
//! when the task is notified, where the misses of a batch overlap; and the rest when it resumes,
//! where they overlap with the system call that it is about to make.

use core::cell::Cell;
use core::{fmt, ptr};

use cokern_asm::{prefetch, stack_pointer};

use super::{Alerts, Cx, TaskPtr, Wait};
use crate::base::unwind::Defer;
use crate::base::{Error, Result};
use crate::net::Socket;
use crate::stack::CACHE_LINE;

/// The frame of a backend's call.
const TOP_BYTES: usize = 256;
/// That and the frame of a plain caller.
const FRAMES_BYTES: usize = 768;

#[inline(always)]
fn fetch(start: usize, bytes: usize) {
    (0..bytes).step_by(CACHE_LINE).for_each(|offset| prefetch(start.wrapping_add(offset)));
}

/// A [`WaitQueue`](super::WaitQueue) for one task, whose wait is [external](Wait::external). A
/// queue's links lie on its tasks' stacks, whereas notifying this reads only the control block.
#[derive(Default)]
pub struct Seat(Cell<Option<TaskPtr>>);

impl Seat {
    /// Whether no task waits.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.get().is_none()
    }

    /// As [`WaitQueue::wait`](super::WaitQueue::wait).
    ///
    /// # Errors
    /// Also [`Error::Full`] if another task waits.
    #[inline(always)]
    pub fn wait(&self, cx: &Cx, wait: &Wait<'_>) -> Result<()> {
        let (task, external_waits) = (cx.blockable()?, &cx.scheduler().external_waits);
        if !self.is_empty() {
            return Err(Error::Full);
        }
        self.0.set(Some(task));
        external_waits.update(|count| count + 1);
        let is_seated = || self.0.get() == Some(task);
        // So the seat never names a task that has ended.
        let _leave = Defer(|| {
            external_waits.update(|count| count - 1);
            if is_seated() {
                self.0.set(None);
            }
        });
        while is_seated() {
            // SAFETY: `blockable` has shown that we run on the task.
            unsafe { cx.park_once(task, wait) }?;
        }
        fetch(stack_pointer().wrapping_add(TOP_BYTES), FRAMES_BYTES - TOP_BYTES);
        // A socket lends its own `Cx`, and may lie beyond a buffer.
        fetch(ptr::from_ref(cx).addr(), size_of::<Socket>() + CACHE_LINE);
        Ok(())
    }

    /// Notifies the task, if there is one.
    #[inline]
    pub fn notify(&self) {
        if let Some(task) = self.0.take() {
            fetch(task.context.stack_pointer(), TOP_BYTES + CACHE_LINE);
            Alerts::after(|alerts| alerts.wake(task));
        }
    }
}

impl fmt::Debug for Seat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Seat").field("is_empty", &self.is_empty()).finish()
    }
}
