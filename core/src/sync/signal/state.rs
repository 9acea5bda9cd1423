//! The state of a signal, and the protocol by which any thread or interrupt changes it.
//!
//! The waiters are a list under a lock that only tasks wait for. A raiser that finds it taken just
//! counts its raise, and the holder passes that on as it unlocks.

#![allow(unsafe_code)]

use core::cell::Cell;
use core::ptr::NonNull;

use super::ring::{Link, Ring};
use crate::base::atomic::{self, AtomicBool, AtomicUsize, Ordering};
use crate::base::usage;
use crate::kernel::TaskWaker;

const LOCKED: usize = 1;
/// The other bits count raises. There is more than one only while they are being passed on.
const RAISE: usize = 2;

/// Whether a signal is raised, and who waits for it.
pub(super) struct State {
    state: AtomicUsize,
    waiters: Ring,
    /// Written with each use of the list, for loom to check that the lock orders them.
    #[cfg(loom)]
    witness: loom::cell::UnsafeCell<()>,
}

// SAFETY: the list and its waiters are used only under `LOCKED`, and hold nothing but wakers.
unsafe impl Sync for State {}
// SAFETY: a signal that can be moved is not borrowed, so its list is empty.
unsafe impl Send for State {}

#[repr(C)]
pub(crate) struct Waiter {
    /// First, so that its address is the waiter's.
    link: Link,
    waker: Cell<Option<TaskWaker>>,
    /// The last thing that a raiser touches.
    granted: AtomicBool,
    /// In a simulation, the state that it is enlisted with, which this keeps alive. No raiser uses it.
    #[cfg(feature = "std")]
    pub(super) simulated: core::cell::OnceCell<std::sync::Arc<State>>,
}

impl Waiter {
    pub(crate) fn new(waker: TaskWaker) -> Self {
        Self {
            link: Link::new(),
            waker: Cell::new(Some(waker)),
            granted: AtomicBool::new(false),
            #[cfg(feature = "std")]
            simulated: Default::default(),
        }
    }

    pub(crate) fn is_granted(&self) -> bool {
        self.granted.load(Ordering::Acquire)
    }
}

impl State {
    /// A signal that is not raised.
    #[cfg(not(loom))]
    pub(super) const fn new() -> Self {
        Self { state: AtomicUsize::new(0), waiters: Ring::new() }
    }

    /// The same, but loom's types cannot be made in a constant.
    #[cfg(loom)]
    pub(super) fn new() -> Self {
        Self { state: AtomicUsize::new(0), waiters: Ring::new(), witness: Default::default() }
    }

    pub(super) fn raise(&self) {
        if atomic::update(&self.state, |state| state.saturating_add(RAISE) | LOCKED) & LOCKED == 0 {
            // SAFETY: we have just taken the lock.
            unsafe { self.unlock() };
        }
    }

    /// Lowers the signal, and returns whether it was raised.
    pub(super) fn take(&self) -> bool {
        atomic::update(&self.state, |state| state.checked_sub(RAISE).unwrap_or(state)) >= RAISE
    }

    pub(super) fn is_raised(&self) -> bool {
        self.state.load(Ordering::Relaxed) >= RAISE
    }

    /// Queues `waiter`, which is granted at once if the signal is raised.
    ///
    /// # Safety
    /// `waiter` is new, and stays in place until it is granted or [withdrawn](State::withdraw).
    #[inline(always)]
    pub(super) unsafe fn enlist(&self, waiter: &Waiter) {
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
    pub(super) unsafe fn withdraw(&self, waiter: &Waiter) -> bool {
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
                // By now the task may be in a `park`, where this waker would hide a deadlock.
                if usage::PARKS.possible() {
                    waker.drop_and_wake_if_last();
                }
            }
            if !(raised && others && self.try_lock()) {
                return;
            }
        }
    }
}
