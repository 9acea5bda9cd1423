//! The host's handle to a kernel.

#![allow(unsafe_code)]

use core::cell::RefCell;
use core::fmt;
use core::ops::DerefMut;
use core::ptr::NonNull;
use core::task::Waker;
use core::time::Duration;

use crate::base::{Failure, Instant, Result};
use crate::kernel::block::TaskPtr;
use crate::kernel::blocking::Cx;
use crate::kernel::sched::{Budget, Step};

/// Runs tasks on the calling thread, with `P` for time and events.
///
/// Either hand it the thread with [`run`](Kernel::run) or [`join`](Kernel::join), or call
/// [`step`](Kernel::step) from a loop of your own. All three take `&mut self`, so none can be
/// re-entered.
///
/// ```
/// use cokern::{Budget, Kernel};
///
/// let mut kernel = Kernel::new(cokern_mock::Mock::new());
/// let task = kernel.spawn(|cx| cx.yield_now())?;
/// while !kernel.step(Budget::default())?.is_finished() {}
/// kernel.join(task)??;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Dropping
///
/// Dropping it is a [`shutdown`](Kernel::shutdown), unless there has been one. That has no time
/// limit, or one of a second during a panic, and its failure is reported on standard error. Tasks
/// that remain then lose their [shields](Cx::shield), and get a few more turns in which nothing is
/// waited for. One that still has not ended is leaked with its stack. If it was itself unwinding,
/// which it can be only during the host's panic, its thread counts as panicking from then on.
pub struct Kernel<P> {
    pub(super) cx: Cx,
    pub(super) poller: NonNull<RefCell<P>>,
    /// The limit of the shutdown that dropping it makes, if it makes one.
    pub(crate) grace: Option<Duration>,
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
    /// wait of its own. It waits in the poller until `latest` unless a task is ready, even with no
    /// task at all; calls `awake`; and runs one round. The kernel's [`waker`](Kernel::waker) ends the wait.
    ///
    /// # Errors
    /// As [`step`](Kernel::step).
    #[doc(hidden)]
    pub fn turn(&mut self, latest: Instant, awake: impl FnOnce()) -> Result<()> {
        // SAFETY: as in `step`.
        unsafe { self.cx.scheduler().turn(latest, awake) }
    }

    /// The poller's [`waker`](crate::Poller::waker).
    #[doc(hidden)]
    pub fn waker(&self) -> Waker {
        self.cx.scheduler().inbox().notifier().clone()
    }

    /// For another thread to sample it with.
    #[cfg(feature = "std")]
    #[doc(hidden)]
    pub fn probe(&self) -> crate::kernel::sched::Probe {
        self.cx.scheduler().probe()
    }

    /// `awaited` is a task of this kernel with a join handle.
    pub(crate) fn run_until(
        &mut self,
        awaited: Option<TaskPtr>,
        deadline: Option<Instant>,
    ) -> Result<(), Failure> {
        // SAFETY: as in `step`.
        unsafe { self.cx.scheduler().run(awaited, deadline) }
    }
}

impl<P> fmt::Debug for Kernel<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Kernel").field("counters", &self.cx.counters()).finish_non_exhaustive()
    }
}
