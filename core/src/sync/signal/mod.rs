//! A flag that any thread or interrupt can raise.

#![allow(unsafe_code)]

mod ring;
mod state;

use core::fmt;

use state::State;
pub(crate) use state::Waiter;

use crate::base::{Error, Result, note_stack_pointer};
use crate::kernel::{Cx, Wait};

/// Wakes a task from another task, thread, signal handler or interrupt.
///
/// Each raise ends one [`wait`](Signal::wait), that of the task which has waited longest. With
/// nobody waiting the signal stays raised, and further raises merge into one. Whatever was written
/// before a raise can be read after the wait.
///
/// In a simulation it starts afresh in each run, even if it is a `static`: as it was outside the run.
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
    state: State,
    #[cfg(feature = "std")]
    simulated: crate::base::PerRun<State>,
}

impl Signal {
    /// A signal that is not raised.
    #[cfg(not(loom))]
    pub const fn new() -> Self {
        Self {
            state: State::new(),
            #[cfg(feature = "std")]
            simulated: crate::base::PerRun::new(),
        }
    }

    /// The same, but loom's types cannot be made in a constant.
    #[cfg(loom)]
    pub fn new() -> Self {
        Self {
            state: State::new(),
            #[cfg(feature = "std")]
            simulated: crate::base::PerRun::new(),
        }
    }

    #[cfg(feature = "std")]
    #[inline]
    fn simulated(&self) -> Option<std::sync::Arc<State>> {
        self.simulated.current(|| {
            let state = State::new();
            if self.state.is_raised() {
                state.raise();
            }
            state
        })
    }

    #[inline(always)]
    fn with_state<T>(&self, f: impl FnOnce(&State) -> T) -> T {
        #[cfg(feature = "std")]
        if let Some(state) = self.simulated() {
            return f(&state);
        }
        f(&self.state)
    }

    #[inline(always)]
    fn state_of<'a>(&'a self, _waiter: &'a Waiter) -> &'a State {
        #[cfg(feature = "std")]
        if let Some(state) = _waiter.simulated.get() {
            return state;
        }
        &self.state
    }

    /// Raises the signal. It never waits for a task or for another raiser.
    ///
    /// Have a Unix signal handler that calls it run on the thread of the waiting task. On any other,
    /// the task can end first, and this call then frees its stack, which is not safe in a handler.
    pub fn raise(&self) {
        #[cfg(feature = "std")]
        crate::base::interrupt_point();
        note_stack_pointer();
        self.pass_on();
    }

    /// [`Signal::raise`], where a simulation plays no interrupt.
    #[inline(always)]
    pub(crate) fn pass_on(&self) {
        self.with_state(State::raise);
    }

    /// Lowers the signal, and returns whether it was raised.
    pub fn take(&self) -> bool {
        #[cfg(feature = "std")]
        crate::base::interrupt_point();
        self.lower()
    }

    /// [`Signal::take`], where a simulation plays no interrupt.
    #[inline(always)]
    pub(crate) fn lower(&self) -> bool {
        self.with_state(State::take)
    }

    pub(crate) fn is_raised(&self) -> bool {
        self.with_state(State::is_raised)
    }

    /// Blocks until the signal is raised, and lowers it.
    ///
    /// # Errors
    /// As [any blocking call](Cx#errors-of-blocking-calls). A raise is then left for the next wait.
    #[track_caller]
    pub fn wait(&self, cx: &Cx) -> Result<()> {
        // SAFETY: user code runs only inside `without_suspending`.
        let task = unsafe { cx.begin("Signal::wait") }?;
        if self.lower() {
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

    /// # Safety
    /// As [`State::enlist`].
    #[inline(always)]
    pub(crate) unsafe fn enlist(&self, waiter: &Waiter) {
        #[cfg(feature = "std")]
        if let Some(state) = self.simulated() {
            waiter.simulated.get_or_init(|| state);
        }
        // SAFETY: as the caller promises.
        unsafe { self.state_of(waiter).enlist(waiter) }
    }

    /// # Safety
    /// As [`State::withdraw`].
    #[inline(always)]
    pub(crate) unsafe fn withdraw(&self, waiter: &Waiter) -> bool {
        // SAFETY: as the caller promises, and this is the state that `enlist` chose.
        unsafe { self.state_of(waiter).withdraw(waiter) }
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
