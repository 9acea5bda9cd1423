//! The host's handle to a kernel.

use core::cell::RefCell;
use core::ops::DerefMut;
use core::ptr::NonNull;
use core::task::Waker;
use core::time::Duration;
use core::{fmt, mem};

use super::{Budget, Cx, Status, Step, TaskPtr};
use crate::base::{Failure, Instant, Result, Shared, usage};
use crate::inspect::Listener;

/// Runs tasks on the calling thread, with `P` for time and events.
///
/// Either hand it the thread with [`run`](Kernel::run) or [`join`](Kernel::join), or call
/// [`step`](Kernel::step) from a loop of your own. All three take `&mut self`, so none can be
/// re-entered.
///
/// Dropping it is a [`shutdown`](Kernel::shutdown) with no time limit. Tasks that are left then
/// (after a deadlock, a failed `shutdown` or during a panic) are leaked with their stacks.
pub struct Kernel<P> {
    pub(super) cx: Cx,
    pub(super) poller: NonNull<RefCell<P>>,
    pub(super) gave_up: bool,
}

impl<P> Kernel<P> {
    /// The kernel's handle, for use outside its tasks: to spawn, to dump, to open a socket.
    #[inline]
    pub fn cx(&self) -> &Cx {
        &self.cx
    }

    /// The poller, to read or to change between steps.
    ///
    /// # Panics
    /// If the poller is in the middle of a call, which takes a poller that blocks.
    #[doc(alias = "poller_mut")]
    pub fn poller(&mut self) -> impl DerefMut<Target = P> {
        // SAFETY: the poller lives until the kernel is dropped.
        unsafe { self.poller.as_ref() }.borrow_mut()
    }

    /// Polls without blocking, runs tasks within `budget`, and says when to step again.
    ///
    /// If a task becomes ready before then, through another thread or the host's own calls, the
    /// poller's [`waker`](crate::Poller::waker) is woken.
    ///
    /// # Errors
    /// The poller's, or [`Error::Panicking`](crate::Error::Panicking).
    pub fn step(&mut self, budget: Budget) -> Result<Step> {
        // SAFETY: only the kernel enters its loop, and it is borrowed mutably.
        unsafe { self.cx.scheduler().step(budget) }
    }

    /// Runs until every task has ended, waiting in the poller whenever none is ready.
    ///
    /// # Errors
    /// [`Failure::Deadlock`] if nothing can ever wake the remaining tasks; otherwise as
    /// [`step`](Kernel::step). The tasks stay as they are. A task's panic is no error here: it is
    /// reported by the panic hook and by its handle.
    #[inline]
    pub fn run(&mut self) -> Result<(), Failure> {
        self.run_until(None, None)
    }

    /// One pass of [`run`](Kernel::run), for a host that has work of its own between passes but no
    /// wait of its own. It waits in the poller unless a task is ready, even with no task at all;
    /// calls `awake`; and runs one round. The kernel's [`waker`](Kernel::waker) ends the wait.
    ///
    /// # Errors
    /// As [`step`](Kernel::step).
    #[doc(hidden)]
    pub fn turn(&mut self, awake: impl FnOnce()) -> Result<()> {
        // SAFETY: as in `step`.
        unsafe { self.cx.scheduler().turn(awake) }
    }

    /// The poller's [`waker`](crate::Poller::waker).
    #[doc(hidden)]
    pub fn waker(&self) -> Waker {
        self.cx.scheduler().inbox().notifier.clone()
    }

    /// Changes the [`listener`](super::KernelBuilder::listener), and returns the earlier one.
    #[doc(hidden)]
    pub fn replace_listener(
        &mut self,
        listener: Option<Shared<dyn Listener>>,
    ) -> Option<Shared<dyn Listener>> {
        usage::HOOKS.note();
        self.cx.scheduler().listener.replace(listener)
    }

    /// `awaited` must be a task of this kernel with a join handle.
    pub(crate) fn run_until(
        &mut self,
        awaited: Option<TaskPtr>,
        deadline: Option<Instant>,
    ) -> Result<(), Failure> {
        // SAFETY: as in `step`.
        unsafe { self.cx.scheduler().run(awaited, deadline) }
    }

    /// Cancels every task and refuses new ones, except in scopes. It runs nothing: a host that owns
    /// the loop goes on stepping until the kernel [`is_finished`](Step::is_finished).
    pub fn close(&mut self) {
        let scheduler = self.cx.scheduler();
        usage::CLOSING.note();
        scheduler.closing.set(true);
        scheduler.tasks(|tasks| {
            // Scoped tasks too: no parent reaches those of a suspended coroutine.
            let exposed = tasks.iter().filter(|task| !task.is(Status::SHELTERED));
            exposed.for_each(|task| TaskPtr::from(task).cancel_quietly());
        });
        scheduler.alert_host();
    }

    /// [Closes](Kernel::close) the kernel, and runs its tasks to their end for at most `grace`.
    ///
    /// # Errors
    /// [`Error::TimedOut`](crate::Error::TimedOut) if tasks remain, which [`Cx::dump`] names;
    /// otherwise as [`run`](Kernel::run).
    pub fn shutdown(&mut self, grace: Duration) -> Result<(), Failure> {
        self.gave_up = true;
        self.close();
        self.run_until(None, Some(self.cx.now() + grace))
    }
}

impl<P> Drop for Kernel<P> {
    fn drop(&mut self) {
        usage::TEAR_DOWN.note();
        self.cx.scheduler().host_waits.set(false);
        // The hold is kept for good if tasks remain, even if the shutdown unwinds.
        let hold = mem::ManuallyDrop::new(self.cx.clone());
        if !self.gave_up {
            // There is nobody to tell of a failure.
            let _ = self.shutdown(Duration::MAX);
        }
        let scheduler = self.cx.scheduler();
        scheduler.drain_inbox(true);
        #[cfg(feature = "libc")]
        scheduler.stacks.cache.clear();
        scheduler.poller.set(None);
        // SAFETY: nothing reaches the poller from now on. One that is in a call is leaked instead.
        unsafe {
            if self.poller.as_ref().try_borrow_mut().is_err() {
                return;
            }
            self.poller.drop_in_place();
        }
        scheduler.listener.replace(None);
        scheduler.policy.replace(None);
        if scheduler.live.get() == 0 {
            drop(mem::ManuallyDrop::into_inner(hold));
        }
    }
}

impl<P> fmt::Debug for Kernel<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Kernel").field("counters", &self.cx.counters()).finish_non_exhaustive()
    }
}
