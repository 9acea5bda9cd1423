//! The handle through which a task reaches its kernel.

#![allow(unsafe_code)]

use core::fmt;
use core::mem::ManuallyDrop;
use core::task::Waker;
use core::time::Duration;

use crate::base::{Error, Instant, Result, assert_may_switch, note_stack_pointer, unwind};
use crate::inspect::TaskId;
use crate::kernel::block::{TaskPtr, Wait, WakeUser};
use crate::kernel::sched::{Handle, Scheduler};

/// A handle to a kernel, through which its tasks block, spawn and open sockets.
///
/// It stands for the kernel, not for one task: a blocking call blocks whichever task makes it. So a
/// clone can be stored, or moved to another task, but not to another thread.
///
/// ```
/// # let mut kernel = cokern::Kernel::new(cokern_mock::Mock::new());
/// fn answer(cx: &cokern::Cx) -> Result<u32, cokern::Failure> {
///     let helper = cx.spawn(|cx| cx.yield_now().map(|()| 42))?;
///     Ok(helper.join(cx)??)
/// }
/// # let task = kernel.spawn(answer).unwrap();
/// # assert_eq!(kernel.join(task).unwrap().unwrap(), 42);
/// ```
///
/// # Errors of blocking calls
///
/// Besides its own, any call that can block fails with:
///
/// - [`Error::Cancelled`] if the task is cancelled or a [`timeout`](Cx::timeout) around the call
///   has expired, outside a [`shield`](Cx::shield). The call then has had no effect. A call that
///   gets its result at the same moment succeeds, and the next one fails. The first writes
///   [that need not wait](crate::net#cancellation-and-timeouts) succeed too.
/// - [`Error::WrongContext`] if it is not made by a task of this kernel, on that task's stack.
/// - [`Error::Panicking`] in a destructor that runs because of a panic.
/// - [`Error::Closed`] once the kernel has shut down.
///
/// On bare metal, such a call panics if interrupts are masked.
pub struct Cx {
    kernel: Handle,
}

impl Cx {
    pub(in crate::kernel) fn new(kernel: Handle) -> Self {
        Self { kernel }
    }

    /// One to lend to `task`'s code.
    #[inline]
    pub(crate) fn borrowed(task: TaskPtr) -> ManuallyDrop<Self> {
        ManuallyDrop::new(Self::new(ManuallyDrop::into_inner(Handle::uncounted(task))))
    }

    #[inline(always)]
    pub(crate) fn scheduler(&self) -> &Scheduler {
        self.kernel.scheduler()
    }

    /// The calling task, or the reason why there is none.
    ///
    /// # Safety
    /// Here and wherever else the task is returned, the caller keeps to invariant 2.
    #[inline(always)]
    pub(crate) unsafe fn own_task(&self) -> Result<TaskPtr> {
        // SAFETY: as the caller promises.
        unsafe { self.scheduler().task_here() }.ok_or_else(|| self.why_not_blockable())
    }

    /// The calling task, if it may block.
    #[inline(always)]
    pub(crate) unsafe fn blockable(&self) -> Result<TaskPtr> {
        assert_may_switch();
        // SAFETY: as the caller promises.
        match unsafe { self.scheduler().task_here() } {
            Some(task) if !self.scheduler().is_unwinding() => Ok(task),
            _ => Err(self.why_not_blockable()),
        }
    }

    #[cold]
    fn why_not_blockable(&self) -> Error {
        self.scheduler().check_jump();
        if unwind::panicking() && self.task_id().is_some() {
            Error::Panicking
        } else if self.scheduler().has_shut_down() {
            Error::Closed
        } else {
            Error::WrongContext
        }
    }

    /// [`Cx::checkpoint`], which also returns the task.
    #[cfg_attr(not(bare_metal), inline(always))]
    #[track_caller]
    pub(crate) unsafe fn begin(&self, operation: &'static str) -> Result<TaskPtr> {
        // SAFETY: as the caller promises. `count_call` runs no user code that could suspend.
        unsafe {
            let task = self.blockable()?;
            if !self.scheduler().count_call(task, operation) {
                self.check_interruption(task)?;
            }
            Ok(task)
        }
    }

    /// [`Cx::begin`] for a call that may succeed even if the task is cancelled, so it does not check
    /// that. Checking marks the task as interrupted, which must happen only if the call then fails.
    #[inline(always)]
    #[track_caller]
    pub(crate) unsafe fn begin_unchecked(&self, operation: &'static str) -> Result<TaskPtr> {
        // SAFETY: as in `begin`.
        unsafe {
            // Not in a closure, which would hide the caller's location.
            let task = self.blockable()?;
            self.scheduler().count_call(task, operation);
            Ok(task)
        }
    }

    /// [`Cx::begin_unchecked`] for a caller that knows its task, and is not unwinding.
    ///
    /// # Safety
    /// The caller runs on `task`.
    #[inline(always)]
    #[track_caller]
    pub(crate) unsafe fn count_call(&self, task: TaskPtr, operation: &'static str) {
        assert_may_switch();
        // SAFETY: as the caller promises.
        unsafe { self.scheduler().count_call(task, operation) };
    }

    /// Whether `task` is cancelled or past its deadline, by the clock as last read.
    #[inline(always)]
    pub(super) fn must_stop(&self, task: TaskPtr) -> bool {
        task.is_cancelled_unshielded() || task.is_overdue(self.scheduler().now())
    }

    /// Fails if `task` must stop, and records that for `Region::has_expired`.
    #[cfg_attr(not(bare_metal), inline(always))]
    pub(crate) fn check_interruption(&self, task: TaskPtr) -> Result<()> {
        if self.must_stop(task) {
            core::hint::cold_path();
            task.set_interrupted(true);
            return Err(Error::Cancelled);
        }
        Ok(())
    }

    /// The time on the poller's clock. After shutdown, the time when it was last read.
    #[inline]
    pub fn now(&self) -> Instant {
        note_stack_pointer();
        self.scheduler().read_clock()
    }

    /// The calling task, or `None` if the caller is not a task of this kernel.
    #[inline]
    pub fn task_id(&self) -> Option<TaskId> {
        // SAFETY: the task is not kept.
        unsafe { self.scheduler().task_here() }.map(|task| task.id())
    }

    /// Tells the calling task from all other live tasks in the process.
    #[doc(hidden)]
    #[inline]
    pub fn task_address(&self) -> Option<usize> {
        // SAFETY: the task is not kept.
        unsafe { self.scheduler().task_here() }.map(|task| task.as_raw().addr().get())
    }

    /// The task outside any scope that the calling task is, or descends from.
    #[doc(hidden)]
    pub fn root_task_id(&self) -> Option<TaskId> {
        // SAFETY: the task is not kept.
        unsafe { self.scheduler().task_here() }.map(TaskPtr::root)
    }

    /// Tells this kernel from all others that exist.
    #[doc(hidden)]
    #[inline]
    pub fn kernel_address(&self) -> usize {
        core::ptr::from_ref(self.scheduler()).addr()
    }

    /// Whether a [`Policy`](crate::kernel::Policy) orders the tasks, as in a simulation.
    #[doc(hidden)]
    #[inline]
    pub fn has_policy(&self) -> bool {
        self.scheduler().has_policy()
    }

    /// When the timeouts around the caller expire, or else [`Instant::NEVER`].
    #[doc(hidden)]
    #[inline]
    pub fn deadline(&self) -> Instant {
        // SAFETY: the task is not kept.
        unsafe { self.scheduler().task_here() }.map_or(Instant::NEVER, |task| task.deadline())
    }

    /// Whether a task is waiting for its turn. Timers and sources count from the next poll on.
    #[doc(hidden)]
    #[inline]
    pub fn has_ready(&self) -> bool {
        #[cfg(feature = "std")]
        if self.scheduler().has_lent() {
            return true;
        }
        self.scheduler().has_work()
    }

    /// Lets the other ready tasks run first.
    ///
    /// # Errors
    /// As [any blocking call](Cx#errors-of-blocking-calls). A cancelled task still yields.
    #[inline(always)]
    #[track_caller]
    pub fn yield_now(&self) -> Result<()> {
        // SAFETY: `requeue` runs no user code that could suspend.
        unsafe {
            let task = self.blockable()?;
            self.scheduler().requeue(task);
            self.check_interruption(task)
        }
    }

    /// Blocks for at least `duration`. One that the clock cannot reach lasts until cancellation.
    ///
    /// # Errors
    /// As [any blocking call](Cx#errors-of-blocking-calls).
    #[inline]
    #[track_caller]
    pub fn sleep(&self, duration: Duration) -> Result<()> {
        self.sleep_until(self.now() + duration)
    }

    /// Blocks until `deadline`. Tasks with the same one wake in the order in which they slept. If it
    /// has passed, the task still gives way to the others.
    ///
    /// # Errors
    /// As [any blocking call](Cx#errors-of-blocking-calls).
    #[track_caller]
    pub fn sleep_until(&self, deadline: Instant) -> Result<()> {
        // SAFETY: no user code runs here.
        let task = unsafe { self.begin("sleep") }?;
        let wait = Wait::new("sleep").until(deadline);
        loop {
            // SAFETY: `begin` has shown that we run on the task.
            unsafe { self.scheduler().park(task, &wait) };
            // However late the task runs, a timeout that was due first has still expired first.
            if deadline <= self.scheduler().now().min(task.region_deadline()) {
                return Ok(());
            }
            self.check_interruption(task)?;
        }
    }

    /// The start of every blocking call, for use in one's own: checks for cancellation, and yields
    /// now and then, so that a task whose calls never have to wait cannot starve the others. It is
    /// also the way for a long computation to notice cancellation and timeouts.
    ///
    /// # Errors
    /// As [any blocking call](Cx#errors-of-blocking-calls).
    #[inline(always)]
    #[track_caller]
    pub fn checkpoint(&self, operation: &'static str) -> Result<()> {
        // SAFETY: the task is not kept.
        unsafe { self.begin(operation) }.map(drop)
    }

    /// [`checkpoint`](Cx::checkpoint) for a call that can be neither cancelled nor timed out.
    #[doc(hidden)]
    #[track_caller]
    pub fn give_way(&self, operation: &'static str) {
        // SAFETY: the task is not kept.
        _ = unsafe { self.begin_unchecked(operation) };
    }

    /// Blocks until `check` gives a value. It is called at once, and whenever the task is woken.
    ///
    /// This is how to build a blocking call on [`Cx::waker`]. Start it with [`Cx::checkpoint`].
    ///
    /// # Errors
    /// [`Error::TimedOut`] at the wait's [`until`](Wait::until); otherwise as
    /// [any blocking call](Cx#errors-of-blocking-calls). `check` has the last word before either.
    #[inline(always)]
    pub fn park_until<T>(
        &self,
        wait: &Wait<'_>,
        mut check: impl FnMut() -> Option<T>,
    ) -> Result<T> {
        loop {
            if let Some(value) = check() {
                return Ok(value);
            }
            // SAFETY: the task is looked up after each `check`, which is user code.
            unsafe { self.park_once(self.blockable()?, wait) }?;
        }
    }

    /// Parks, unless the wait is over.
    ///
    /// # Safety
    /// The caller runs on `task`.
    #[cfg_attr(not(bare_metal), inline(always))]
    pub(crate) unsafe fn park_once(&self, task: TaskPtr, wait: &Wait<'_>) -> Result<()> {
        if wait.is_cancellable() && self.must_stop(task) {
            core::hint::cold_path();
            if !wait.has_last_try() {
                task.set_interrupted(true);
            }
            return Err(Error::Cancelled);
        }
        if wait.deadline() <= self.scheduler().now() {
            return Err(Error::TimedOut);
        }
        // SAFETY: as the caller promises.
        unsafe { self.scheduler().park(task, wait) };
        Ok(())
    }

    /// A waker for the calling task, which any thread or interrupt may use, for as long as it likes.
    /// It ends a [`Cx::park`], and makes [`Cx::park_until`] check again.
    ///
    /// The task's storage is not reused while a waker for it exists.
    ///
    /// # Errors
    /// [`Error::WrongContext`] or [`Error::Closed`] if the caller is not a task of this kernel.
    pub fn waker(&self) -> Result<Waker> {
        // SAFETY: the waker keeps the control block alive.
        unsafe { self.own_task() }.map(|task| task.waker().into())
    }

    /// Blocks until a [`waker`](Cx::waker) of this task is used. As with `std::thread::park`, a wake
    /// since the last call counts, and it may return without one, as it does when the last waker is
    /// dropped. With no waker at all only cancellation can end it, so it can be part of a deadlock.
    ///
    /// # Errors
    /// As [any blocking call](Cx#errors-of-blocking-calls).
    #[track_caller]
    pub fn park(&self) -> Result<()> {
        self.await_wake("park", WakeUser::Park)
    }

    #[track_caller]
    pub(crate) fn await_wake(&self, operation: &'static str, user: WakeUser) -> Result<()> {
        // SAFETY: no user code runs here.
        let task = unsafe { self.begin(operation) }?;
        let wait = Wait::new(operation);
        task.watching_wakers(|has_waker| {
            let wait = if has_waker { wait.external() } else { wait };
            self.park_until(&wait, || task.take_wake(user).then_some(()))
        })
    }

    /// Chooses one of `options` that are equally good, by turns or as the [`Policy`](crate::kernel::Policy)
    /// says. Zero options give zero.
    pub fn choose(&self, options: usize) -> usize {
        if options < 2 { 0 } else { self.scheduler().choose(options) % options }
    }
}

impl Clone for Cx {
    #[inline]
    fn clone(&self) -> Self {
        Self::new(self.kernel.clone())
    }
}

/// Two handles are equal if they are to the same kernel.
impl PartialEq for Cx {
    fn eq(&self, other: &Self) -> bool {
        self.kernel == other.kernel
    }
}

impl Eq for Cx {}

impl fmt::Debug for Cx {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cx").field("task", &self.task_id()).finish_non_exhaustive()
    }
}
