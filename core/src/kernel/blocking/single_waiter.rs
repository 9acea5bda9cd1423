//! A place for the one task that waits for a direction of a socket.
//!
//! Between two turns of such a task, the system serves all the other connections, which pushes the
//! task's stack out of the cache and the TLB. So the stack is fetched ahead, in two steps: the top
//! when the task is notified, where the misses of a batch overlap; and the rest when it resumes,
//! where they overlap with the system call that it is about to make.

#![allow(unsafe_code)]

use core::cell::Cell;
use core::{fmt, ptr};

use cokern_asm::{prefetch, stack_pointer};

use super::Cx;
use crate::base::unwind::Defer;
use crate::base::{Error, Result};
use crate::kernel::block::{TaskPtr, Wait};
use crate::kernel::sched::Alerts;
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
pub struct SingleWaiter(Cell<Option<TaskPtr>>);

impl SingleWaiter {
    /// A socket is no larger than this.
    pub(crate) const SOCKET_BYTES: usize = 128;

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
        // SAFETY: no user code runs here.
        let task = unsafe { cx.blockable() }?;
        if !self.is_empty() {
            return Err(Error::Full);
        }
        self.0.set(Some(task));
        let _external = cx.scheduler().note_external_wait();
        let is_waiting = || self.0.get() == Some(task);
        // Cleared on every way out, or the pointer would dangle.
        let _leave = Defer(|| {
            if is_waiting() {
                self.0.set(None);
            }
        });
        while is_waiting() {
            // SAFETY: `blockable` has shown that we run on the task.
            unsafe { cx.park_once(task, wait) }?;
        }
        fetch(stack_pointer().wrapping_add(TOP_BYTES), FRAMES_BYTES - TOP_BYTES);
        // `cx` is a field of the socket, which a large buffer may have pushed out of those frames.
        fetch(ptr::from_ref(cx).addr(), Self::SOCKET_BYTES + CACHE_LINE);
        Ok(())
    }

    /// Notifies the task, if there is one.
    #[inline]
    pub fn notify(&self) {
        if let Some(task) = self.0.take() {
            fetch(task.context().stack_pointer(), TOP_BYTES + CACHE_LINE);
            Alerts::after(|alerts| alerts.wake(task));
        }
    }
}

impl fmt::Debug for SingleWaiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SingleWaiter").field("is_empty", &self.is_empty()).finish()
    }
}
