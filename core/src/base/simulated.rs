//! The simulated run that a thread is in, for code that has no `Cx` to ask.

use core::cell::Cell;
use core::fmt;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::unwind::Defer;

std::thread_local!(static CURRENT: Cell<Option<SimulatedRun>> = const { Cell::new(None) });

/// Spares other programs the thread-local, whose first use may allocate in a signal handler.
static HAS_SIMULATED: AtomicBool = AtomicBool::new(false);

/// What a simulator tells the rest of cokern about the run in progress.
#[derive(Clone, Copy, Debug)]
pub struct SimulatedRun {
    /// Differs for each run in the process.
    pub number: u64,
    /// Takes what would go to standard error.
    pub report: fn(fmt::Arguments<'_>),
    /// Writes how to repeat the run. It is called in a signal handler, before an abort.
    pub describe: fn(&mut dyn fmt::Write) -> fmt::Result,
}

impl SimulatedRun {
    /// Makes it this thread's run, until the result is dropped.
    pub fn enter(self) -> impl Drop {
        if !Self::has_been_any() {
            HAS_SIMULATED.store(true, Relaxed);
        }
        let outer = CURRENT.replace(Some(self));
        Defer(move || CURRENT.set(outer))
    }

    /// This thread's run, if it is in one.
    #[inline]
    pub fn current() -> Option<Self> {
        if Self::has_been_any() { CURRENT.get() } else { None }
    }

    /// Whether this process has simulated anything.
    #[inline]
    pub(crate) fn has_been_any() -> bool {
        HAS_SIMULATED.load(Relaxed)
    }
}
