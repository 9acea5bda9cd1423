//! Queues of parked tasks.

#![allow(unsafe_code)]

use core::cell::Cell;
use core::marker::PhantomData;
use core::ptr::NonNull;
use core::{fmt, iter};

use super::Cx;
use crate::base::Result;
use crate::base::unwind::Defer;
use crate::kernel::block::{TaskPtr, Wait, Waiter, WaiterList};
use crate::kernel::sched::Alerts;

/// Tasks that wait for other code on their thread, in order of arrival. They may belong to
/// different kernels. It is what locks and simulated devices are built from.
pub struct WaitQueue(WaiterList);

impl WaitQueue {
    /// An empty queue.
    #[inline]
    pub const fn new() -> Self {
        Self(WaiterList::new())
    }

    /// Whether no task waits.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.first_slot().is_none()
    }

    #[inline(always)]
    pub(crate) fn list(&self) -> &WaiterList {
        &self.0
    }

    /// Blocks until this task is notified. Nothing else runs between the call and the task joining
    /// the queue, so it makes no [`checkpoint`](Cx::checkpoint): do that before checking the condition.
    ///
    /// # Errors
    /// As [`Cx::park_until`]. A task that gets an error has not used up a notification.
    #[inline(always)]
    pub fn wait(&self, cx: &Cx, wait: &Wait<'_>) -> Result<()> {
        // SAFETY: waiters here have no slot, and no user code runs.
        unsafe { self.wait_with(cx, cx.blockable()?, wait, NonNull::dangling(), |_| ()) }
    }

    /// [`WaitQueue::wait`], which calls `queued` once the task is in the queue. That may wake tasks.
    #[inline(always)]
    pub(crate) fn wait_after(&self, cx: &Cx, wait: &Wait<'_>, queued: impl FnOnce()) -> Result<()> {
        let queued = |task: TaskPtr| task.header().without_suspending(queued);
        // SAFETY: waiters here have no slot, and `queued` cannot suspend.
        unsafe { self.wait_with(cx, cx.blockable()?, wait, NonNull::dangling(), queued) }
    }

    /// # Safety
    /// The caller runs on `task`, also after `queued`. `slot` has the type that notifiers expect.
    #[inline(always)]
    unsafe fn wait_with(
        &self,
        cx: &Cx,
        task: TaskPtr,
        wait: &Wait<'_>,
        slot: NonNull<()>,
        queued: impl FnOnce(TaskPtr),
    ) -> Result<()> {
        let waiter = Waiter::new(task, slot, None);
        // SAFETY: as the caller promises, and invariant 4.
        unsafe {
            self.0.push(&waiter);
            let _leave = Defer(|| self.0.remove(&waiter));
            queued(task);
            // The first park is inline, so that the compiler folds what it knows of `wait` into it.
            if waiter.is_waiting() {
                cx.park_once(task, wait)?;
            }
            if waiter.is_waiting() { keep_waiting(cx, task, wait, &waiter) } else { Ok(()) }
        }
    }

    /// [`WaitQueue::wait`], without the checks that [`Cx::begin`] has just made.
    ///
    /// # Safety
    /// `cx.begin` has returned `task`, and no user code has run since. `slot` is as for `wait_with`.
    #[inline(always)]
    pub(crate) unsafe fn wait_begun(
        &self,
        cx: &Cx,
        task: TaskPtr,
        wait: Wait<'_>,
        slot: NonNull<()>,
    ) -> Result<()> {
        let waiter = Waiter::new(task, slot, None);
        // SAFETY: as the caller promises, and invariant 4.
        unsafe {
            self.0.push(&waiter);
            let _leave = Defer(|| self.0.remove(&waiter));
            // A fresh copy, whose fields the compiler knows. It has to assume that the stores of
            // `push` could have changed an older one.
            let wait = &{ wait };
            cx.scheduler().park_charging(0, task, wait);
            if waiter.is_waiting() { keep_waiting(cx, task, wait, &waiter) } else { Ok(()) }
        }
    }

    /// Notifies the task that has waited longest, and returns whether there was one.
    #[inline]
    pub fn notify_one(&self) -> bool {
        Alerts::after(|alerts| alerts.wake_first(&self.0).is_some())
    }

    /// Notifies every task that waits.
    #[inline]
    pub fn notify_all(&self) {
        Alerts::after(|alerts| self.grant_all(alerts));
    }

    /// [`WaitQueue::notify_all`], which runs no user code.
    #[inline]
    pub(crate) fn grant_all(&self, alerts: &mut Alerts) {
        alerts.wake_all(&self.0);
    }

    /// Notifies the first task that is not in a `select`, and returns whether there was one. The selects
    /// ahead of it are notified too.
    pub(crate) fn grant_past_selects(&self, alerts: &mut Alerts) -> bool {
        // Only a select's waiter has a slot. Looking before the wake would race with other threads.
        iter::from_fn(|| alerts.wake_first(&self.0)).any(|slot| slot == NonNull::dangling())
    }

    /// Notifies the task that came last, and returns whether there was one. Not for a queue that a
    /// `select` can wait in.
    pub(crate) fn grant_newest(&self, alerts: &mut Alerts) -> bool {
        // SAFETY: the task is woken at once.
        unsafe { self.0.pop_newest() }.map(|task| alerts.wake(task)).is_some()
    }
}

/// For a task that was woken by something other than a notification. The caller runs on `task`.
#[cold]
#[inline(never)]
unsafe fn keep_waiting(cx: &Cx, task: TaskPtr, wait: &Wait<'_>, waiter: &Waiter) -> Result<()> {
    while waiter.is_waiting() {
        // SAFETY: as the caller promises.
        unsafe { cx.park_once(task, wait) }?;
    }
    Ok(())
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

/// Where a waiting task keeps what it offers, or gets what it waits for.
pub(crate) type Slot<T> = Cell<Option<T>>;

/// A [`WaitQueue`] whose tasks each have a [`Slot`]. Whoever notifies one completes its call for
/// it, so no later arrival can get in between. No method runs user code.
pub(crate) struct SlotQueue<T> {
    queue: WaitQueue,
    slots: PhantomData<*mut T>,
}

impl<T> SlotQueue<T> {
    pub(crate) const fn new() -> Self {
        Self { queue: WaitQueue::new(), slots: PhantomData }
    }

    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    /// Each of its waiters has a `Slot<T>`.
    pub(crate) fn list(&self) -> &WaiterList {
        &self.queue.0
    }

    /// As [`WaitQueue::wait`].
    #[inline(always)]
    pub(crate) fn wait(&self, cx: &Cx, wait: &Wait<'_>, slot: &Slot<T>) -> Result<()> {
        // SAFETY: the slot has the right type, and no user code runs.
        unsafe {
            self.queue.wait_with(cx, cx.blockable()?, wait, NonNull::from(slot).cast(), |_| ())
        }
    }

    /// [`SlotQueue::wait`], without the checks that [`Cx::begin`] has just made.
    ///
    /// # Safety
    /// `cx.begin` has returned `task` to the caller, and no user code has run since.
    #[inline(always)]
    pub(crate) unsafe fn wait_begun(
        &self,
        cx: &Cx,
        task: TaskPtr,
        wait: Wait<'_>,
        slot: &Slot<T>,
    ) -> Result<()> {
        // SAFETY: as the caller promises, and the slot has the right type.
        unsafe { self.queue.wait_begun(cx, task, wait, NonNull::from(slot).cast()) }
    }

    /// A copy of what the first task offers.
    #[inline(always)]
    pub(crate) fn peek(&self) -> Option<T>
    where
        T: Copy,
    {
        // SAFETY: every waiter here has a slot of this type.
        unsafe { self.list().first_slot()?.cast::<Slot<T>>().as_ref() }.get()
    }

    /// Notifies the first task, and takes what it offers.
    #[inline(always)]
    pub(crate) fn take(&self, alerts: &mut Alerts) -> Option<T> {
        // SAFETY: as in `peek`.
        unsafe { alerts.wake_first(self.list())?.cast::<Slot<T>>().as_ref() }.take()
    }

    /// Notifies the first task, and puts `value` in its slot, which is empty. With no task there,
    /// hands `value` back.
    #[inline(always)]
    pub(crate) fn give(&self, value: T, alerts: &mut Alerts) -> Result<(), T> {
        let Some(slot) = alerts.wake_first(self.list()) else { return Err(value) };
        // SAFETY: as in `peek`.
        unsafe { slot.cast::<Slot<T>>().as_ref().as_ptr().write(Some(value)) };
        Ok(())
    }

    /// Notifies every task, and leaves the slots as they are.
    pub(crate) fn dismiss(&self, alerts: &mut Alerts) {
        self.queue.grant_all(alerts);
    }
}

impl<T> Default for SlotQueue<T> {
    fn default() -> Self {
        Self::new()
    }
}
