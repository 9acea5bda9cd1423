//! Joining.

#![allow(unsafe_code)]

use core::fmt;
use core::marker::PhantomData;
use core::mem::ManuallyDrop;
use core::ptr::{self, NonNull};

use super::entry::report_panic;
use crate::base::unwind::Outcome;
use crate::base::{Error, Failure, Result, usage};
use crate::inspect::{State, TaskId};
use crate::kernel::{Cx, Kernel, TaskPtr, Wait, WaitQueue};

/// The right to join or cancel a task. Dropping it [detaches](Self::detach) the task.
///
/// An ended task keeps its control block, and any [`TaskStorage`](crate::stack::TaskStorage), until
/// its handle is joined or dropped.
///
/// ```
/// # let mut kernel = cokern::Kernel::new(cokern_mock::Mock::new());
/// # let task = kernel.spawn(|cx| {
/// let sleeper = cx.spawn(|cx| cx.sleep(core::time::Duration::MAX)).unwrap();
/// sleeper.cancel();
/// assert_eq!(sleeper.join(cx).unwrap(), Err(cokern::Error::Cancelled));
/// # }).unwrap();
/// # kernel.join(task).unwrap();
/// ```
#[must_use = "the task's result, even an error, is lost unless it is joined; `detach` it to say so"]
pub struct JoinHandle<T> {
    cx: Cx,
    task: TaskPtr,
    joiners: WaitQueue,
    /// The outcome has been moved out.
    taken: bool,
    result: PhantomData<T>,
}

impl<T> JoinHandle<T> {
    /// # Safety
    /// `task` has no other handle, and ends with an `Outcome<T>`.
    #[inline]
    pub(super) unsafe fn new(cx: Cx, task: TaskPtr) -> Self {
        Self { cx, task, joiners: WaitQueue::new(), taken: false, result: PhantomData }
    }

    /// Blocks until the task has ended, and returns its result.
    ///
    /// # Errors
    /// [`Failure::Panicked`] if it panicked. If it has not ended, as
    /// [any blocking call](Cx#errors-of-blocking-calls), and it is then detached; call
    /// [`wait`](Self::wait) first to keep the handle. An ended task can be joined from anywhere.
    #[cfg_attr(not(any(bare_metal, debug_assertions)), inline(always))]
    #[track_caller]
    pub fn join(self, cx: &Cx) -> Result<T, Failure> {
        // SAFETY: the handle is consumed, and its result is taken only if the wait succeeds.
        unsafe {
            self.wait_to_join(cx)?;
            self.into_result()
        }
    }

    /// [`JoinHandle::wait`] for the only waiter that there can be.
    ///
    /// # Safety
    /// The caller owns the handle, and does not wait with it again.
    #[inline(always)]
    #[track_caller]
    pub(super) unsafe fn wait_to_join(&self, cx: &Cx) -> Result<()> {
        // SAFETY: as in `wait`. `retire` or `keep_joining` clears the joiner before this returns.
        unsafe {
            let Some(task) = self.begin_wait(cx)? else { return Ok(()) };
            usage::JOINS.note();
            self.task.set_joiner(Some(task));
            cx.scheduler().park_charging(0, task, &Wait::new("join").for_joined(&self.task));
            if self.is_finished() { Ok(()) } else { keep_joining(cx, task, self.task) }
        }
    }

    /// Blocks until the task has ended. Several tasks may wait at once.
    ///
    /// # Errors
    /// If it has not ended, as [any blocking call](Cx#errors-of-blocking-calls). The task goes on.
    #[inline]
    #[track_caller]
    pub fn wait(&self, cx: &Cx) -> Result<()> {
        // SAFETY: no user code runs here, and `begin_wait` amounts to `begin`. Joiners have no slot.
        unsafe {
            let Some(task) = self.begin_wait(cx)? else { return Ok(()) };
            let wait = Wait::new("join").for_joined(&self.task);
            let waited = self.open_queue().wait_begun(cx, task, wait, NonNull::dangling());
            self.close_queue();
            waited
        }
    }

    /// [`Cx::begin`], unless the task has ended: then there is no waiter, and no error.
    #[inline(always)]
    #[track_caller]
    unsafe fn begin_wait(&self, cx: &Cx) -> Result<Option<TaskPtr>> {
        // SAFETY: the caller keeps to invariant 2.
        let begun = unsafe { cx.begin_unchecked("join") };
        if self.is_finished() {
            return Ok(None);
        }
        let task = begun?;
        cx.check_interruption(task)?;
        Ok(Some(task))
    }

    /// The queue that hears of the task's end.
    ///
    /// # Safety
    /// [`Self::close_queue`] is called before the borrow ends.
    #[inline]
    pub(crate) unsafe fn open_queue(&self) -> &WaitQueue {
        usage::JOINS.note();
        // SAFETY: the handle cannot move while it is borrowed.
        unsafe { self.task.set_waiters(Some(self.joiners.list())) };
        &self.joiners
    }

    /// Lets the handle move again, unless others still wait.
    #[inline]
    pub(crate) fn close_queue(&self) {
        if self.joiners.is_empty() {
            // SAFETY: there is no list to keep in place.
            unsafe { self.task.set_waiters(None) };
        }
    }

    /// The task's result, or the handle back if it has not ended.
    pub fn try_join(self) -> Result<Result<T, Failure>, Self> {
        // SAFETY: it has ended.
        if self.is_finished() { Ok(unsafe { self.into_result() }) } else { Err(self) }
    }

    /// Takes the result and drops the handle, with none of the checks of either.
    ///
    /// # Safety
    /// The task has ended, and its outcome has not been taken.
    #[inline(always)]
    unsafe fn into_result(self) -> Result<T, Failure> {
        let this = ManuallyDrop::new(self);
        // SAFETY: as the caller promises. The handle is not used again.
        unsafe {
            let (cx, outcome) =
                (ptr::read(&this.cx), this.task.header().payload::<Outcome<T>>().read());
            cx.scheduler().release(this.task);
            outcome.map_err(Failure::Panicked)
        }
    }

    /// Lets the task go on alone, and throws its result away. A panic is reported on standard error,
    /// with the task's name.
    #[inline]
    pub fn detach(self) {}

    /// Makes the task's present and later blocking calls fail with [`Error::Cancelled`], and those
    /// of its scoped children. It is not stopped: even one that has not started still runs.
    pub fn cancel(&self) {
        self.task.cancel_quietly();
        self.cx.scheduler().alert_embedder();
    }

    /// Whether the task has ended.
    #[inline]
    pub fn is_finished(&self) -> bool {
        self.task.is_finished()
    }

    pub(crate) fn belongs_to(&self, cx: &Cx) -> bool {
        self.cx == *cx
    }

    /// The task's number.
    #[inline]
    pub fn id(&self) -> TaskId {
        self.task.id()
    }

    /// The task's name; empty if it has none.
    pub fn name(&self) -> &str {
        self.task.header().name()
    }

    /// What the task is doing.
    pub fn state(&self) -> State<'_> {
        if !self.is_finished() {
            return self.task.state();
        }
        // SAFETY: it has ended with a handle, and only calls that consume the handle take the outcome.
        match unsafe { &*self.task.header().payload::<Outcome<T>>() } {
            Ok(_) => State::Complete,
            Err(panic) => State::Failed(panic.message()),
        }
    }

    /// The most bytes of its stack ever in use, if it was spawned with
    /// [`measure_stack`](super::TaskBuilder::measure_stack).
    pub fn stack_high_water_mark(&self) -> Option<usize> {
        self.task.high_water_mark()
    }

    /// Moves the outcome out, once the task has ended.
    ///
    /// # Safety
    /// The handle is dropped next.
    #[inline]
    pub(super) unsafe fn take_outcome(&mut self) -> Option<Outcome<T>> {
        (self.is_finished() && !self.taken).then(|| {
            self.taken = true;
            // SAFETY: a task that ends with a handle leaves its outcome here.
            unsafe { self.task.header().payload::<Outcome<T>>().read() }
        })
    }
}

/// For a joiner that something else has woken. The caller runs on `task`.
#[cold]
#[track_caller]
unsafe fn keep_joining(cx: &Cx, task: TaskPtr, joined: TaskPtr) -> Result<()> {
    let wait = Wait::new("join").for_joined(&joined);
    while !joined.is_finished() {
        // SAFETY: as in `wait_to_join`.
        unsafe { cx.park_once(task, &wait).inspect_err(|_| joined.set_joiner(None)) }?;
    }
    Ok(())
}

impl<T> Drop for JoinHandle<T> {
    #[inline]
    fn drop(&mut self) {
        if !self.is_finished() {
            // SAFETY: this is the end of its handle.
            return unsafe { self.task.detach() };
        }
        // SAFETY: this is the drop.
        let outcome = unsafe { self.take_outcome() };
        if let Some(Err(panic)) = &outcome {
            report_panic(self.task, panic);
        }
        // SAFETY: no user code runs between `finish` and the loop retiring the task.
        unsafe { self.cx.scheduler().release(self.task) };
    }
}

impl<T> fmt::Debug for JoinHandle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("JoinHandle").field("id", &self.id()).field("name", &self.name()))
            .field("state", &self.state())
            .finish()
    }
}

impl<P> Kernel<P> {
    /// Runs until `task` has ended, and returns its result. Other tasks stay as they are.
    ///
    /// # Errors
    /// [`Failure::Panicked`] if it panicked; [`Error::WrongContext`] if it belongs to another
    /// kernel; otherwise as [`Kernel::run`].
    pub fn join<T>(&mut self, task: JoinHandle<T>) -> Result<T, Failure> {
        if !task.belongs_to(self.cx()) {
            return Err(Error::WrongContext.into());
        }
        // An embedder that only collects a result between steps is still waiting for its poller.
        if !task.is_finished() {
            // Marks it as being joined, so that its pages are not discarded.
            // SAFETY: the handle is consumed.
            unsafe { task.task.set_joiner(None) };
            self.run_until(Some(task.task), None)?;
        }
        task.try_join().unwrap_or_else(|_| Err(Error::WouldBlock.into()))
    }
}
