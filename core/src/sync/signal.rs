//! A flag that any thread or interrupt can raise.
//!
//! The waiters are a list under a lock that only tasks wait for. A raiser that finds it taken just
//! counts its raise, and the holder passes that on as it unlocks.

#![allow(unsafe_code)]

use core::cell::Cell;
use core::fmt;
use core::ptr::NonNull;

use super::ring::{Link, Ring};
use crate::base::atomic::{self, AtomicBool, AtomicUsize, Ordering};
use crate::base::{Error, Result};
use crate::kernel::{Cx, TaskWaker, Wait};

const LOCKED: usize = 1;
/// The other bits count raises. There is more than one only while they are being passed on.
const RAISE: usize = 2;

/// Wakes a task from another task, thread, signal handler or interrupt.
///
/// Each raise ends one [`wait`](Signal::wait), that of the task which has waited longest. With
/// nobody waiting the signal stays raised, and further raises merge into one. Whatever was written
/// before a raise can be read after the wait.
///
/// ```
/// static DONE: cokern::Signal = cokern::Signal::new();
///
/// let mut kernel = cokern::Kernel::new(cokern_mock::Mock::new());
/// let task = kernel.spawn(|cx| DONE.wait(cx))?;
/// std::thread::spawn(|| DONE.raise());
/// kernel.join(task)??;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Signal {
    state: AtomicUsize,
    waiters: Ring,
    /// Written with each use of the list, for loom to check that the lock orders them.
    #[cfg(loom)]
    witness: loom::cell::UnsafeCell<()>,
}

// SAFETY: the list and its waiters are used only under `LOCKED`, and hold nothing but wakers.
unsafe impl Sync for Signal {}
// SAFETY: a signal that can be moved is not borrowed, so its list is empty.
unsafe impl Send for Signal {}

#[repr(C)]
pub(crate) struct Waiter {
    /// First, so that its address is the waiter's.
    link: Link,
    waker: Cell<Option<TaskWaker>>,
    /// The last thing that a raiser touches.
    granted: AtomicBool,
}

impl Waiter {
    pub(crate) fn new(waker: TaskWaker) -> Self {
        Self { link: Link::new(), waker: Cell::new(Some(waker)), granted: AtomicBool::new(false) }
    }

    pub(crate) fn is_granted(&self) -> bool {
        self.granted.load(Ordering::Acquire)
    }
}

impl Signal {
    /// A signal that is not raised.
    #[cfg(not(loom))]
    pub const fn new() -> Self {
        Self { state: AtomicUsize::new(0), waiters: Ring::new() }
    }

    /// The same, but loom's types cannot be made in a constant.
    #[cfg(loom)]
    pub fn new() -> Self {
        Self { state: AtomicUsize::new(0), waiters: Ring::new(), witness: Default::default() }
    }

    /// Raises the signal. It never waits for a task or for another raiser.
    ///
    /// Have a Unix signal handler that calls it run on the thread of the waiting task. On any other,
    /// the task can end first, and this call then frees its stack, which is not safe in a handler.
    pub fn raise(&self) {
        if atomic::update(&self.state, |state| state.saturating_add(RAISE) | LOCKED) & LOCKED == 0 {
            // SAFETY: we have just taken the lock.
            unsafe { self.unlock() };
        }
    }

    /// Lowers the signal, and returns whether it was raised.
    pub fn take(&self) -> bool {
        atomic::update(&self.state, |state| state.checked_sub(RAISE).unwrap_or(state)) >= RAISE
    }

    pub(crate) fn is_raised(&self) -> bool {
        self.state.load(Ordering::Relaxed) >= RAISE
    }

    /// Blocks until the signal is raised, and lowers it.
    ///
    /// # Errors
    /// As [any blocking call](Cx#errors-of-blocking-calls). A raise is then left for the next wait.
    #[track_caller]
    pub fn wait(&self, cx: &Cx) -> Result<()> {
        // SAFETY: user code runs only inside `without_suspending`.
        let task = unsafe { cx.begin("Signal::wait") }?;
        if self.take() {
            return Ok(());
        }
        let (waiter, wait) = (Waiter::new(task.waker()), Wait::new("Signal::wait").external());
        // SAFETY: nothing here unwinds, so the waiter is granted or withdrawn in time. `begin` has shown that
        // we run on the task.
        unsafe {
            task.header().without_suspending(|| self.enlist(&waiter));
            while !waiter.is_granted() && cx.check_interruption(task).is_ok() {
                cx.scheduler().park(task, &wait);
            }
            if self.withdraw(&waiter) { Ok(()) } else { Err(Error::Cancelled) }
        }
    }

    /// Queues `waiter`, which is granted at once if the signal is raised.
    ///
    /// # Safety
    /// `waiter` is new, and stays in place until it is granted or [withdrawn](Signal::withdraw).
    #[inline(always)]
    pub(crate) unsafe fn enlist(&self, waiter: &Waiter) {
        self.lock();
        // SAFETY: we hold the lock; the caller vouches for the waiter.
        unsafe {
            self.waiters.push_back(NonNull::from(waiter).cast());
            self.unlock();
        }
    }

    /// Takes `waiter` off the queue, and returns whether it has been granted a raise.
    ///
    /// # Safety
    /// `waiter` was enlisted here, and has not been withdrawn.
    pub(crate) unsafe fn withdraw(&self, waiter: &Waiter) -> bool {
        // Firmware would rather save the flash.
        if !cfg!(bare_metal) && waiter.is_granted() {
            return true;
        }
        self.lock();
        let granted = waiter.is_granted();
        // SAFETY: we hold the lock, and a waiter is in the list until it is granted.
        unsafe {
            if !granted {
                self.waiters.remove(&waiter.link);
            }
            self.unlock();
        }
        granted
    }

    #[inline(always)]
    fn try_lock(&self) -> bool {
        atomic::set_bits(&self.state, LOCKED) & LOCKED == 0
    }

    fn lock(&self) {
        while !self.try_lock() {
            // Only reads, which do not get in the holder's way. Firmware would rather save the flash.
            while !cfg!(bare_metal) && self.state.load(Ordering::Relaxed) & LOCKED != 0 {
                atomic::relax();
            }
        }
    }

    /// Passes raises on to waiters, and unlocks. Dropping a task's waker may drop the poller's, which
    /// is user code. `extern "C"` makes a panic there abort, since unwinding could leave a dangling
    /// waiter in the list.
    ///
    /// # Safety
    /// The caller holds the lock.
    unsafe extern "C" fn unlock(&self) {
        loop {
            #[cfg(loom)]
            self.witness.with_mut(|_| {});
            let waker = self.waiters.front().filter(|_| self.take()).and_then(|link| {
                // SAFETY: we hold the lock until the `update` below, and a waiter stays in place until
                // it is granted.
                let waiter = unsafe {
                    self.waiters.remove(link.as_ref());
                    link.cast::<Waiter>().as_ref()
                };
                let waker = waiter.waker.take();
                waiter.granted.store(true, Ordering::Release);
                waker
            });
            let others = self.waiters.front().is_some();
            // Raises that nobody waits for merge.
            let most = if others { usize::MAX } else { RAISE };
            let raised = atomic::update(&self.state, |state| (state & !LOCKED).min(most)) >= RAISE;
            // Outside the lock, or the woken thread could preempt us and then spin on it.
            if let Some(waker) = waker {
                waker.wake();
            }
            if !(raised && others && self.try_lock()) {
                return;
            }
        }
    }
}

impl Default for Signal {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Signal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Signal").field("raised", &self.is_raised()).finish_non_exhaustive()
    }
}
