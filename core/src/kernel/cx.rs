//! The handle through which a task reaches its kernel.

use core::fmt;
use core::mem::ManuallyDrop;
use core::panic::Location;
use core::ptr::NonNull;
use core::task::Waker;
use core::time::Duration;

use super::home::Home;
use super::scheduler::Scheduler;
use super::{Status, TaskPtr, Wait, late_calls};
use crate::base::{Error, Instant, Result, assert_may_switch, unwind, usage};
use crate::inspect::TaskId;

/// A handle to a kernel, through which its tasks block, spawn and open sockets.
///
/// It stands for the kernel, not for one task: a blocking call blocks whichever task makes it. So a
/// clone can be stored, or moved to another task, but not to another thread.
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
    home: NonNull<Home>,
}

impl Scheduler {
    #[inline]
    pub(crate) fn cx(&self) -> Cx {
        let Some(handles) = self.handles.get().checked_add(1) else {
            unwind::abort(&"too many clones of a `Cx` were leaked");
        };
        self.handles.set(handles);
        Cx { home: self.home() }
    }
}

impl TaskPtr {
    /// A `Cx` to lend to the task's code, which can only run while the kernel holds one.
    #[inline]
    pub(crate) fn borrowed_cx(self) -> ManuallyDrop<Cx> {
        ManuallyDrop::new(Cx { home: self.home })
    }
}

impl Cx {
    #[inline(always)]
    pub(crate) fn scheduler(&self) -> &Scheduler {
        // SAFETY: this is a `Cx`, which cannot leave its thread.
        unsafe { Home::scheduler(self.home) }
    }

    /// The running task, if the caller is on its stack.
    #[inline(always)]
    pub(crate) fn task_here(&self) -> Option<TaskPtr> {
        self.scheduler().current.get().filter(|task| task.header.is_running())
    }

    /// [`Cx::task_here`], or the reason why there is none.
    #[inline(always)]
    pub(crate) fn own_task(&self) -> Result<TaskPtr> {
        self.task_here().ok_or_else(|| self.why_not_blockable())
    }

    /// The running task, if the caller may block it.
    #[inline(always)]
    pub(crate) fn blockable(&self) -> Result<TaskPtr> {
        assert_may_switch();
        match self.task_here() {
            Some(task) if !self.scheduler().bars_switching() => Ok(task),
            _ => Err(self.why_not_blockable()),
        }
    }

    #[cold]
    fn why_not_blockable(&self) -> Error {
        let scheduler = self.scheduler();
        if unwind::panicking() && self.task_here().is_some() {
            Error::Panicking
        } else if usage::CLOSING.possible() && scheduler.has_shut_down() {
            Error::Closed
        } else {
            Error::WrongContext
        }
    }

    /// Fails if `task` is cancelled or past its deadline, by the clock as last read.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(crate) fn interruption(&self, task: TaskPtr) -> Result<()> {
        if task.feels_cancelled() || task.deadline.get() <= self.scheduler().now.get() {
            core::hint::cold_path();
            task.set(Status::INTERRUPTED, true);
            return Err(Error::Cancelled);
        }
        Ok(())
    }

    /// The time on the poller's clock. After shutdown, the time when it was last read.
    #[inline]
    pub fn now(&self) -> Instant {
        self.scheduler().read_clock()
    }

    /// The calling task, or `None` if the caller is not a task of this kernel.
    #[inline]
    pub fn task_id(&self) -> Option<TaskId> {
        self.task_here().map(|task| task.id)
    }

    /// Tells the calling task from all other live tasks in the process.
    #[doc(hidden)]
    #[inline]
    pub fn task_address(&self) -> Option<usize> {
        self.task_here().map(|task| task.0.addr().get())
    }

    /// When the timeouts around the caller expire, or else [`Instant::NEVER`].
    #[doc(hidden)]
    #[inline]
    pub fn deadline(&self) -> Instant {
        self.task_here().map_or(Instant::NEVER, |task| task.deadline.get())
    }

    /// Whether a task is waiting for its turn. Timers and sources count from the next poll on.
    #[doc(hidden)]
    #[inline]
    pub fn has_ready(&self) -> bool {
        self.scheduler().has_work()
    }

    /// Lets the other ready tasks run first.
    ///
    /// # Errors
    /// As [any blocking call](Cx#errors-of-blocking-calls). A cancelled task still yields.
    #[inline(always)]
    #[track_caller]
    pub fn yield_now(&self) -> Result<()> {
        let task = self.blockable()?;
        // SAFETY: `blockable` has shown that we run on the task.
        unsafe { self.scheduler().requeue(task) };
        self.interruption(task)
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
        let task = self.begin("sleep")?;
        let wait = Wait::new("sleep").until(deadline);
        loop {
            // SAFETY: `begin` has shown that we run on the task.
            unsafe { self.scheduler().park(task, &wait) };
            // However late the task runs, a timeout that was due first has still expired first.
            if deadline <= self.scheduler().now.get().min(task.deadline.get()) {
                return Ok(());
            }
            self.interruption(task)?;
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
        self.begin(operation).map(drop)
    }

    /// [`Cx::checkpoint`], which also returns the task.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    #[track_caller]
    pub(crate) fn begin(&self, operation: &'static str) -> Result<TaskPtr> {
        let task = self.blockable()?;
        // SAFETY: `blockable` has shown that we run on the task.
        if self.scheduler().pace.spend() || !unsafe { self.give_way(task, operation) } {
            self.interruption(task)?;
        }
        Ok(task)
    }

    /// The checkpoint of a call that moves `bytes` in or out, and tries that before it waits.
    ///
    /// A cancelled, timed-out or panicking task may still write, or the `BufWriter` that it drops
    /// would lose its contents. A timed-out one may still read, since the data may have come in time.
    /// The module `late_calls` limits both.
    ///
    /// # Errors
    /// As [any blocking call](Cx#errors-of-blocking-calls).
    #[doc(hidden)]
    #[inline(always)]
    #[track_caller]
    pub fn begin_transfer(
        &self,
        operation: &'static str,
        writes: bool,
        bytes: usize,
    ) -> Result<()> {
        match self.begin(operation) {
            Ok(_) => Ok(()),
            Err(error) => self.admit_late(writes, bytes, error),
        }
    }

    #[cold]
    fn admit_late(&self, writes: bool, bytes: usize, error: Error) -> Result<()> {
        let task =
            self.task_here().filter(|task| writes || !task.feels_cancelled()).ok_or(error)?;
        match error {
            Error::Panicking if writes => Ok(()),
            Error::Cancelled if late_calls::admit(task, writes, bytes) => Ok(()),
            _ => Err(error),
        }
    }

    /// [`Cx::begin`] for a call that may still succeed when cancelled. An interruption that is not
    /// returned would make a timeout take an unrelated error for its own.
    #[inline(always)]
    #[track_caller]
    pub(crate) fn take_turn(&self, operation: &'static str) -> Result<TaskPtr> {
        let task = self.blockable()?;
        if !self.scheduler().pace.spend() {
            // SAFETY: `blockable` has shown that we run on the task.
            unsafe { self.give_way(task, operation) };
        }
        Ok(task)
    }

    /// Yields if it is time to. Returns whether the call goes on whatever the clock says now: it
    /// began in time, and only the other tasks can have made it late.
    ///
    /// # Safety
    /// The caller runs on `task`, which is current.
    #[cold]
    #[track_caller]
    unsafe fn give_way(&self, task: TaskPtr, operation: &'static str) -> bool {
        let (scheduler, location) = (self.scheduler(), Location::caller());
        let (yields, in_time) = task.header.without_suspending(|| match scheduler.policy.get() {
            Some(policy) => (policy.preempt(scheduler.call(task, operation, location)), false),
            None => (
                !scheduler.renew_pace(),
                usage::TIMEOUTS.possible() && scheduler.now.get() < task.deadline.get(),
            ),
        });
        if yields {
            scheduler.ready.push(task);
            // SAFETY: as the caller promises.
            unsafe { scheduler.hand_over(task, None) };
        }
        in_time && !task.feels_cancelled()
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
            // Checked each time: `check` could have suspended a coroutine, and so changed task.
            let task = self.blockable()?;
            // SAFETY: we run on the task.
            unsafe { self.park_once(task, wait) }?;
        }
    }

    /// Parks, unless the wait is over.
    ///
    /// # Safety
    /// The caller runs on `task`, which is current.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(crate) unsafe fn park_once(&self, task: TaskPtr, wait: &Wait<'_>) -> Result<()> {
        if wait.cancellable {
            self.interruption(task)?;
        }
        if wait.until <= self.scheduler().now.get() {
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
        self.own_task().map(|task| task.waker().into())
    }

    /// Blocks until a [`waker`](Cx::waker) of this task is used. As with `std::thread::park`, a wake
    /// since the last call counts, and it may return without one, as it does when the last waker is
    /// dropped. With no waker at all only cancellation can end it, so it can be part of a deadlock.
    ///
    /// # Errors
    /// As [any blocking call](Cx#errors-of-blocking-calls).
    #[track_caller]
    pub fn park(&self) -> Result<()> {
        self.await_wake("park")
    }

    #[track_caller]
    pub(crate) fn await_wake(&self, operation: &'static str) -> Result<()> {
        let task = self.begin(operation)?;
        let mut wait = Wait::new(operation);
        wait.external = task.remote.watch_wakers();
        let woken = self.park_until(&wait, || task.is(Status::WOKEN).then_some(()));
        task.remote.unwatch_wakers();
        woken?;
        task.set(Status::WOKEN, false);
        task.set(Status::UNPARKED, true);
        Ok(())
    }

    /// Chooses one of `options` that are equally good, by turns or as the [`Policy`](super::Policy)
    /// says. Zero options give zero.
    pub fn choose(&self, options: usize) -> usize {
        if options < 2 {
            return 0;
        }
        let scheduler = self.scheduler();
        let choice =
            scheduler.policy.get().map(|policy| policy.choose(options)).unwrap_or_else(|| {
                // Scrambled, or two tasks that choose by turns would each get the same every time.
                scheduler.choices.update(|count| count.wrapping_add(1));
                let count = (scheduler.choices.get() as u32).wrapping_mul(0x9E37_79B9);
                ((count ^ count >> 15).wrapping_mul(0x85EB_CA6B) >> 8) as usize
            });
        choice % options
    }
}

impl Clone for Cx {
    #[inline]
    fn clone(&self) -> Self {
        self.scheduler().cx()
    }
}

impl Drop for Cx {
    #[inline]
    fn drop(&mut self) {
        let handles = &self.scheduler().handles;
        handles.update(|count| count - 1);
        if usage::TEAR_DOWN.possible() && handles.get() == 0 {
            // SAFETY: this was the last.
            unsafe { Home::tear_down(self.home) };
        }
    }
}

/// Two handles are equal if they are to the same kernel.
impl PartialEq for Cx {
    fn eq(&self, other: &Self) -> bool {
        self.home == other.home
    }
}

impl Eq for Cx {}

impl fmt::Debug for Cx {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cx").field("task", &self.task_id()).finish_non_exhaustive()
    }
}
