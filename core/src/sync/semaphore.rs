//! A counting semaphore, which the locks are also made of.

#![allow(unsafe_code)]

use core::cell::Cell;
use core::fmt;
use core::num::NonZeroUsize;
use core::ptr::NonNull;

use crate::base::{Error, Result};
use crate::inspect::TaskId;
use crate::kernel::{Alerts, Cx, SlotQueue, TaskPtr, Wait};

/// A number of permits, granted in order of arrival: a large request holds up smaller ones behind
/// it, and so never starves.
pub struct Semaphore {
    available: Cell<usize>,
    waiters: SlotQueue<Request>,
    /// The latest task to get permits, while it has them. Reports name it.
    holder: Cell<Option<TaskId>>,
    /// The address of the first kernel that used this. A `TaskId` is unique only within a kernel, so
    /// only that one's tasks are recorded as holders.
    kernel: Cell<Option<NonZeroUsize>>,
}

#[derive(Clone, Copy)]
struct Request {
    count: usize,
    task: Option<TaskId>,
}

impl Semaphore {
    /// A semaphore with `permits` available.
    pub const fn new(permits: usize) -> Self {
        Self {
            available: Cell::new(permits),
            waiters: SlotQueue::new(),
            holder: Cell::new(None),
            kernel: Cell::new(None),
        }
    }

    /// Blocks until it has a permit.
    ///
    /// # Errors
    /// As [any blocking call](Cx#errors-of-blocking-calls). The task then holds nothing.
    #[inline]
    #[track_caller]
    pub fn acquire(&self, cx: &Cx) -> Result<Permit<'_>> {
        self.acquire_many(cx, 1)
    }

    /// Blocks until it has `count` permits, which it takes all at once.
    ///
    /// # Errors
    /// As [`acquire`](Self::acquire).
    #[inline]
    #[track_caller]
    pub fn acquire_many(&self, cx: &Cx, count: usize) -> Result<Permit<'_>> {
        // SAFETY: the task is not kept.
        let request = self.request(cx, unsafe { cx.begin("Semaphore::acquire") }?, count);
        if !self.admit(request) {
            let wait = Wait::new("Semaphore::acquire");
            let wait = request.task.map_or(wait, |_| wait.for_candidate(&self.holder));
            self.waiters
                .wait(cx, &wait, &Cell::new(Some(request)))
                .inspect_err(|_| self.serve())?;
        }
        Ok(Permit { semaphore: self, request })
    }

    /// For a lock, where only the holders can give permits back.
    #[inline]
    #[track_caller]
    pub(super) fn acquire_as(
        &self,
        cx: &Cx,
        count: usize,
        operation: &'static str,
    ) -> Result<Permit<'_>> {
        // SAFETY: `obtain` runs no user code before it parks.
        unsafe { self.obtain(cx, cx.begin(operation)?, count, Wait::new(operation)) }
    }

    /// Takes one permit of a lock, whether or not the calling task is cancelled.
    #[track_caller]
    pub(super) fn acquire_uncancellable(
        &self,
        cx: &Cx,
        operation: &'static str,
    ) -> Result<Permit<'_>> {
        // SAFETY: as in `acquire_as`.
        unsafe { self.obtain(cx, cx.blockable()?, 1, Wait::new(operation).uncancellable()) }
    }

    /// # Safety
    /// The caller runs on `task`.
    #[inline]
    unsafe fn obtain(
        &self,
        cx: &Cx,
        task: TaskPtr,
        count: usize,
        wait: Wait<'_>,
    ) -> Result<Permit<'_>> {
        let request = self.request(cx, task, count);
        if !self.admit(request) {
            let wait = if request.task.is_some() { wait.for_task(&self.holder) } else { wait };
            // A block, so that `_waiting` is gone before `serve` runs user code (invariant 2).
            let waited = {
                #[cfg(feature = "std")]
                let _waiting = cx.scheduler().note_lock_wait(task);
                // SAFETY: as the caller promises, and nothing here has run the program's code.
                unsafe { self.waiters.wait_begun(cx, task, wait, &Cell::new(Some(request))) }
            };
            waited.inspect_err(|_| self.serve())?;
        }
        Ok(Permit { semaphore: self, request })
    }

    #[inline]
    fn request(&self, cx: &Cx, task: TaskPtr, count: usize) -> Request {
        let kernel = Some(NonNull::from(cx.scheduler()).addr());
        self.kernel.update(|first| first.or(kernel));
        Request { count, task: (self.kernel.get() == kernel).then_some(task.id()) }
    }

    /// Takes a permit, if one is available and no task waits.
    ///
    /// # Errors
    /// [`Error::WouldBlock`] otherwise.
    #[inline]
    pub fn try_acquire(&self) -> Result<Permit<'_>> {
        self.try_acquire_many(1)
    }

    /// Takes `count` permits, if they are available and no task waits.
    ///
    /// # Errors
    /// [`Error::WouldBlock`] otherwise.
    #[inline]
    pub fn try_acquire_many(&self, count: usize) -> Result<Permit<'_>> {
        let request = Request { count, task: None };
        self.admit(request).then(|| Permit { semaphore: self, request }).ok_or(Error::WouldBlock)
    }

    /// Adds permits. The number available stops at `usize::MAX`.
    #[inline]
    pub fn add_permits(&self, count: usize) {
        self.available.update(|available| available.saturating_add(count));
        if !self.waiters.is_empty() {
            self.serve();
        }
    }

    /// The number of permits that nobody holds.
    pub fn available_permits(&self) -> usize {
        self.available.get()
    }

    #[inline]
    fn admit(&self, request: Request) -> bool {
        request.count == 0 || self.waiters.is_empty() && self.deduct(request)
    }

    #[inline]
    fn deduct(&self, request: Request) -> bool {
        let Some(left) = self.available.get().checked_sub(request.count) else { return false };
        self.available.set(left);
        self.holder.set(request.task);
        true
    }

    /// Also called after a wait has failed, since the next waiter may want few enough permits.
    fn serve(&self) {
        Alerts::after(|alerts| {
            while self.waiters.peek().is_some_and(|request| self.deduct(request)) {
                self.waiters.take(alerts);
            }
        });
    }
}

impl fmt::Debug for Semaphore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Semaphore")
            .field("available", &self.available.get())
            .finish_non_exhaustive()
    }
}

/// Permits of a [`Semaphore`], which go back when this is dropped.
#[must_use = "dropping it gives the permits back"]
pub struct Permit<'a> {
    semaphore: &'a Semaphore,
    request: Request,
}

impl Permit<'_> {
    /// The task that got them, if reports can name it.
    pub(super) fn task(&self) -> Option<TaskId> {
        self.request.task
    }

    /// Makes reports name `other`, which has permits too, once these have gone back.
    pub(super) fn name_as_holder(&mut self, other: Option<TaskId>) {
        self.semaphore.holder.set(other);
        self.request.task = None;
    }

    /// Uses the permits up. [`Semaphore::add_permits`] makes new ones.
    pub fn forget(mut self) {
        self.request.count = 0;
    }
}

impl Drop for Permit<'_> {
    #[inline]
    fn drop(&mut self) {
        self.semaphore.holder.update(|holder| holder.filter(|&id| Some(id) != self.request.task));
        self.semaphore.add_permits(self.request.count);
    }
}

impl fmt::Debug for Permit<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Permit").field("count", &self.request.count).finish()
    }
}
