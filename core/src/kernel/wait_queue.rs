//! Queues of parked tasks.

use core::cell::{Cell, UnsafeCell};
use core::fmt;
use core::marker::PhantomData;
use core::mem::ManuallyDrop;
use core::ptr::NonNull;

use intrusive_collections::{LinkedList, LinkedListLink, UnsafeRef, intrusive_adapter};

use super::scheduler::Alerts;
use super::{Cx, TaskPtr, Wait};
use crate::base::Result;
use crate::base::unwind::Defer;

/// Shared by the waiters that one task has in several queues. Only the first is notified, and is
/// recorded here; the queues pass over the rest.
pub(crate) type Race = Cell<Option<NonNull<Waiter>>>;

/// Lives in the frame of the task that waits. Outside a race, being unlinked means having been
/// notified.
pub(crate) struct Waiter {
    link: LinkedListLink,
    task: TaskPtr,
    /// In a [`SlotQueue<T>`], a `Slot<T>`.
    slot: NonNull<()>,
    race: Option<NonNull<Race>>,
}

intrusive_adapter!(Waiters = UnsafeRef<Waiter>: Waiter { link => LinkedListLink });

impl Waiter {
    #[inline(always)]
    pub(crate) fn new(task: TaskPtr, slot: NonNull<()>, race: Option<&Race>) -> Self {
        Self { link: LinkedListLink::new(), task, slot, race: race.map(NonNull::from) }
    }

    #[inline(always)]
    fn race(&self) -> Option<&Race> {
        // SAFETY: only queues call this, and a race outlasts its waiters' time in them.
        self.race.map(|race| unsafe { race.as_ref() })
    }

    /// Parks until it is notified or the wait is over. The first park is inline and outside the loop,
    /// so that the compiler folds what it knows of `wait` into it.
    ///
    /// # Safety
    /// The caller runs on the waiter's task, which is `cx`'s current one.
    #[inline(always)]
    unsafe fn wait(&self, cx: &Cx, wait: &Wait<'_>) -> Result<()> {
        // SAFETY: as the caller promises.
        unsafe {
            if self.link.is_linked() {
                cx.park_once(self.task, wait)?;
            }
            self.wait_on(cx, wait)
        }
    }

    /// Goes on waiting, if what woke the task was no notification.
    ///
    /// # Safety
    /// As [`Waiter::wait`].
    #[inline(always)]
    unsafe fn wait_on(&self, cx: &Cx, wait: &Wait<'_>) -> Result<()> {
        #[cold]
        #[inline(never)]
        unsafe fn linger(waiter: &Waiter, cx: &Cx, wait: &Wait<'_>) -> Result<()> {
            while waiter.link.is_linked() {
                // SAFETY: as `wait_on`'s caller promises.
                unsafe { cx.park_once(waiter.task, wait) }?;
            }
            Ok(())
        }
        // SAFETY: as the caller promises.
        if self.link.is_linked() { unsafe { linger(self, cx, wait) } } else { Ok(()) }
    }
}

/// Tasks that wait for other code on their thread, in order of arrival. They may belong to
/// different kernels. It is what locks and simulated devices are built from.
pub struct WaitQueue {
    // No borrow outlives a method, or spans a wake. Waiters borrow the queue, so it is empty when
    // it is dropped.
    waiters: ManuallyDrop<UnsafeCell<LinkedList<Waiters>>>,
}

impl WaitQueue {
    /// An empty queue.
    #[inline]
    pub const fn new() -> Self {
        Self { waiters: ManuallyDrop::new(UnsafeCell::new(LinkedList::new(Waiters::NEW))) }
    }

    /// Whether no task waits.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.front().is_none()
    }

    /// Blocks until this task is notified. Nothing else runs between the call and the task joining
    /// the queue, so it makes no [`checkpoint`](Cx::checkpoint): do that before checking the condition.
    ///
    /// # Errors
    /// As [`Cx::park_until`]. A task that gets an error has not used up a notification.
    #[inline(always)]
    pub fn wait(&self, cx: &Cx, wait: &Wait<'_>) -> Result<()> {
        self.wait_in(cx, wait, NonNull::dangling(), |_| ())
    }

    /// [`WaitQueue::wait`], which calls `queued` once the task is in the queue. That may wake
    /// tasks.
    #[inline(always)]
    pub(crate) fn wait_after(&self, cx: &Cx, wait: &Wait<'_>, queued: impl FnOnce()) -> Result<()> {
        self.wait_in(cx, wait, NonNull::dangling(), |task| task.header.without_suspending(queued))
    }

    /// `slot` suits the queue, and `queued` does not suspend.
    #[inline(always)]
    fn wait_in(
        &self,
        cx: &Cx,
        wait: &Wait<'_>,
        slot: NonNull<()>,
        queued: impl FnOnce(TaskPtr),
    ) -> Result<()> {
        let waiter = Waiter::new(cx.blockable()?, slot, None);
        // SAFETY: `blockable` has shown that we run on the task.
        unsafe {
            let _leave = self.admit(&waiter);
            queued(waiter.task);
            waiter.wait(cx, wait)
        }
    }

    /// [`WaitQueue::wait`], without the checks that [`Cx::begin`] has just made.
    ///
    /// # Safety
    /// `cx.begin` has returned `task` to the caller, and no user code has run since. `slot` suits the
    /// queue.
    #[inline(always)]
    pub(crate) unsafe fn wait_begun(
        &self,
        cx: &Cx,
        task: TaskPtr,
        wait: Wait<'_>,
        slot: NonNull<()>,
    ) -> Result<()> {
        let waiter = Waiter::new(task, slot, None);
        // SAFETY: only user code could have moved the caller to another task.
        unsafe {
            let _leave = self.admit(&waiter);
            // Copied after the queue's stores, which the compiler must assume to change anything.
            let wait = &{ wait };
            cx.scheduler().park_for(0, task, wait);
            waiter.wait_on(cx, wait)
        }
    }

    /// Keeps `waiter` in the queue until it is notified or the result is dropped.
    ///
    /// # Safety
    /// `waiter` is new and suits the queue. It and the result live in a frame of its task, and a frame
    /// that never ends is never freed.
    #[inline(always)]
    unsafe fn admit(&self, waiter: &Waiter) -> impl Drop {
        // SAFETY: as the caller promises.
        unsafe {
            self.enlist(waiter);
            Defer(move || self.withdraw(waiter))
        }
    }

    /// # Safety
    /// `waiter` is new and its slot suits the queue. It stays in place, and its task, slot and race
    /// stay alive, until [`WaitQueue::withdraw`].
    #[inline(always)]
    pub(crate) unsafe fn enlist(&self, waiter: &Waiter) {
        // SAFETY: as the caller promises. See also the field.
        unsafe { (*self.waiters.get()).push_back(UnsafeRef::from_raw(waiter)) }
    }

    /// # Safety
    /// `waiter` was enlisted here.
    #[inline(always)]
    pub(crate) unsafe fn withdraw(&self, waiter: &Waiter) {
        if waiter.link.is_linked() {
            core::hint::cold_path();
            // SAFETY: as the caller promises. See also the field.
            unsafe { (*self.waiters.get()).cursor_mut_from_ptr(waiter).remove() };
        }
    }

    /// The first waiter that has not lost a race. It is valid until user code runs.
    #[inline(always)]
    fn front(&self) -> Option<UnsafeRef<Waiter>> {
        // SAFETY: see the field.
        let waiters = unsafe { &mut *self.waiters.get() };
        loop {
            let waiter = waiters.front().clone_pointer()?;
            if waiter.race().is_none_or(|race| race.get().is_none()) {
                return Some(waiter);
            }
            core::hint::cold_path();
            waiters.pop_front();
        }
    }

    /// Notifies the first waiter that has not lost a race, and returns its slot, which is valid until
    /// user code runs.
    #[inline(always)]
    fn grant(&self, alerts: &mut Alerts) -> Option<NonNull<()>> {
        loop {
            // SAFETY: see the field.
            let waiter = unsafe { &mut *self.waiters.get() }.pop_front()?;
            if let Some(race) = waiter.race() {
                core::hint::cold_path();
                if race.get().is_some() {
                    continue;
                }
                race.set(Some(NonNull::from(&*waiter)));
            }
            alerts.wake(waiter.task);
            return Some(waiter.slot);
        }
    }

    /// Notifies the task that came last, and returns whether there was one. Not for a queue that
    /// takes part in races.
    pub(crate) fn grant_newest(&self, alerts: &mut Alerts) -> bool {
        // SAFETY: see the field.
        let waiter = unsafe { &mut *self.waiters.get() }.pop_back();
        waiter.map(|waiter| alerts.wake(waiter.task)).is_some()
    }

    /// Notifies the task that has waited longest, and returns whether there was one.
    #[inline]
    pub fn notify_one(&self) -> bool {
        Alerts::after(|alerts| self.grant(alerts).is_some())
    }

    /// Notifies every task that waits.
    #[inline]
    pub fn notify_all(&self) {
        Alerts::after(|alerts| self.grant_all(alerts));
    }

    /// [`WaitQueue::notify_all`], which runs no user code.
    #[inline]
    pub(crate) fn grant_all(&self, alerts: &mut Alerts) {
        while self.grant(alerts).is_some() {}
    }

    /// # Safety
    /// `queue` is valid now. It may be freed by user code that a wake runs.
    #[inline]
    pub(crate) unsafe fn notify_all_at(queue: NonNull<Self>) {
        // SAFETY: until the first alert no user code runs.
        Alerts::after(|alerts| unsafe { queue.as_ref() }.grant_all(alerts));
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

    /// For [`WaitQueue::enlist`], with a `Slot<T>`. Nothing else may add a waiter to it.
    pub(crate) fn untyped(&self) -> &WaitQueue {
        &self.queue
    }

    /// As [`WaitQueue::wait`].
    #[inline(always)]
    pub(crate) fn wait(&self, cx: &Cx, wait: &Wait<'_>, slot: &Slot<T>) -> Result<()> {
        self.queue.wait_in(cx, wait, NonNull::from(slot).cast(), |_| ())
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
        unsafe { self.queue.front()?.slot.cast::<Slot<T>>().as_ref() }.get()
    }

    /// Notifies the first task, and takes what it offers.
    #[inline(always)]
    pub(crate) fn take(&self, alerts: &mut Alerts) -> Option<T> {
        // SAFETY: as in `peek`.
        unsafe { self.queue.grant(alerts)?.cast::<Slot<T>>().as_ref() }.take()
    }

    /// Notifies the first task, and puts `value` in its slot, which is empty. With no task there,
    /// hands `value` back.
    #[inline(always)]
    pub(crate) fn give(&self, value: T, alerts: &mut Alerts) -> Result<(), T> {
        let Some(slot) = self.queue.grant(alerts) else { return Err(value) };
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
