//! The embedder's handle to a kernel.

#![allow(unsafe_code)]

use core::cell::RefCell;
use core::fmt;
use core::mem::ManuallyDrop;
use core::ops::DerefMut;
use core::ptr::NonNull;
use core::task::Waker;
use core::time::Duration;

use crate::base::{Failure, Instant, Result, usage};
use crate::kernel::block::TaskPtr;
use crate::kernel::blocking::Cx;
use crate::kernel::sched::{Budget, Handle, Step};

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
/// which it can be only during the embedder's panic, its thread counts as panicking from then on.
pub struct Kernel<P> {
    cx: Cx,
    poller: NonNull<RefCell<P>>,
    /// The limit of the shutdown that dropping it makes, if it makes one.
    pub(crate) grace: Option<Duration>,
}

impl<P> Kernel<P> {
    /// # Safety
    /// Both come from one new kernel.
    #[inline(always)]
    pub(super) unsafe fn from_parts((kernel, poller): (Handle, NonNull<RefCell<P>>)) -> Self {
        Self { cx: Cx::new(kernel), poller, grace: Some(Duration::MAX) }
    }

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
    /// If a task becomes ready before then, through another thread or the embedder's own calls, the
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

    /// One pass of [`run`](Kernel::run), for an embedder that has work of its own between passes but no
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

    /// The size of a task's mapped stack when it asks for none.
    #[cfg(feature = "libc")]
    #[doc(hidden)]
    pub fn stack_size(&self) -> usize {
        self.cx.scheduler().stacks().cache.default_size()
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

impl<P> Drop for Kernel<P> {
    fn drop(&mut self) {
        usage::TEAR_DOWN.note();
        // Kept for good if tasks remain (invariant 7).
        let hold = ManuallyDrop::new(self.cx.clone());
        self.end_tasks();
        // SAFETY: `detach` has cleared the only other pointer. A poller that is in a call is leaked.
        let drop_poller = || unsafe {
            let is_idle = self.poller.as_ref().try_borrow_mut().is_ok();
            is_idle.then(|| self.poller.drop_in_place()).is_some()
        };
        if self.cx.scheduler().detach(drop_poller) {
            drop(ManuallyDrop::into_inner(hold));
        }
    }
}

impl<P> fmt::Debug for Kernel<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Kernel").field("counters", &self.cx.counters()).finish_non_exhaustive()
    }
}
