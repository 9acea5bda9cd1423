//! A queue of parked tasks.

use core::cell::UnsafeCell;
use core::fmt;
use core::ptr::NonNull;

use intrusive_collections::{LinkedList, LinkedListLink, UnsafeRef, intrusive_adapter};

use super::scheduler::Alerts;
use super::{Cx, TaskPtr, Wait};
use crate::base::Result;
use crate::base::unwind::Defer;

/// Lives in the frame of the task that waits. Being unlinked means having been notified.
struct Waiter {
    link: LinkedListLink,
    task: TaskPtr,
}

intrusive_adapter!(Waiters = UnsafeRef<Waiter>: Waiter { link => LinkedListLink });

/// Tasks that wait for other code on their thread, in order of arrival. They may belong to
/// different kernels. It is what locks and simulated devices are built from.
pub struct WaitQueue {
    // No borrow outlives a statement, or spans a wake.
    waiters: UnsafeCell<LinkedList<Waiters>>,
}

impl WaitQueue {
    /// An empty queue.
    #[inline]
    pub const fn new() -> Self {
        Self { waiters: UnsafeCell::new(LinkedList::new(Waiters::NEW)) }
    }

    /// Whether no task waits.
    #[inline]
    pub fn is_empty(&self) -> bool {
        // SAFETY: see the field.
        unsafe { &*self.waiters.get() }.is_empty()
    }

    /// Blocks until this task is notified. Nothing else runs between the call and the task joining
    /// the queue, so it makes no [`checkpoint`](Cx::checkpoint): do that before checking the condition.
    ///
    /// # Errors
    /// As [`Cx::park_until`]. A task that gets an error has not used up a notification.
    #[inline(always)]
    pub fn wait(&self, cx: &Cx, wait: &Wait<'_>) -> Result<()> {
        // SAFETY: `blockable` has shown that we run on the task.
        unsafe { self.wait_as(cx, cx.blockable()?, wait) }
    }

    /// # Safety
    /// The caller runs on `task`, which is `cx`'s current one.
    #[inline(always)]
    pub(crate) unsafe fn wait_as(&self, cx: &Cx, task: TaskPtr, wait: &Wait<'_>) -> Result<()> {
        let waiter = Waiter { link: LinkedListLink::new(), task };
        // SAFETY: the waiter leaves the queue before its frame ends; a frame that never ends is
        // never freed. See also the field.
        unsafe {
            (*self.waiters.get()).push_back(UnsafeRef::from_raw(&waiter));
            let _leave = Defer(|| {
                if waiter.link.is_linked() {
                    (*self.waiters.get()).cursor_mut_from_ptr(&waiter).remove();
                }
            });
            while waiter.link.is_linked() {
                cx.park_once(task, wait)?;
            }
        }
        Ok(())
    }

    /// Notifies the task that has waited longest, and returns whether there was one.
    #[inline]
    pub fn notify_one(&self) -> bool {
        // SAFETY: see the field.
        let first = unsafe { &mut *self.waiters.get() }.pop_front().map(|waiter| waiter.task);
        first.map(TaskPtr::wake).is_some()
    }

    /// Notifies every task that waits.
    #[inline]
    pub fn notify_all(&self) {
        // SAFETY: the queue is borrowed.
        unsafe { Self::notify_all_at(self.into()) }
    }

    /// # Safety
    /// `queue` is valid now. It may be freed by user code that a wake runs.
    #[inline]
    pub(crate) unsafe fn notify_all_at(queue: NonNull<Self>) {
        // SAFETY: until the first alert no user code runs. See also the field.
        let pop =
            || unsafe { &mut *queue.as_ref().waiters.get() }.pop_front().map(|waiter| waiter.task);
        let mut alerts = Alerts::default();
        while let Some(task) = pop() {
            alerts.wake(task);
        }
        alerts.send();
    }
}

impl Default for WaitQueue {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for WaitQueue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WaitQueue").field("is_empty", &self.is_empty()).finish()
    }
}
