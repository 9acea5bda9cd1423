//! The simulated run that a thread is in, for code that has no `Cx` to ask.

use core::cell::Cell;
use core::fmt;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::rc::Rc;

use super::unwind::Defer;

std::thread_local! {
    static CURRENT: Cell<Option<SimulatedRun>> = const { Cell::new(None) };
    static HOST: Cell<Option<Rc<str>>> = const { Cell::new(None) };
}

/// Spares other programs the thread-local, whose first use may allocate in a signal handler.
static HAS_SIMULATED: AtomicBool = AtomicBool::new(false);

/// What a simulator tells the rest of cokern about the run in progress.
#[derive(Clone, Copy, Debug)]
pub struct SimulatedRun {
    /// Differs for each run in the process.
    pub number: u64,
    /// Takes what would go to standard error.
    pub report: fn(fmt::Arguments<'_>),
    /// For the message of a stack overflow, which ends the process before any report.
    pub seed: Option<u64>,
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

    /// Names the host whose task is running, and returns the one before.
    #[inline]
    pub fn replace_host(name: Option<Rc<str>>) -> Option<Rc<str>> {
        HOST.replace(name)
    }

    /// Writes how to repeat the run. It is safe in a signal handler, once a task has run.
    pub(crate) fn describe(self, out: &mut dyn fmt::Write) -> fmt::Result {
        match self.seed {
            Some(seed) => writeln!(
                out,
                "Simulation failed with seed {seed}. Run it again with COKERN_SEED={seed}."
            ),
            None => writeln!(
                out,
                "Simulation failed in a replay, a regression or an exhaustive search."
            ),
        }?;
        // The name is not dropped, since freeing is not safe here.
        let host = core::mem::ManuallyDrop::new(HOST.try_with(Cell::take).ok().flatten());
        host.iter()
            .try_for_each(|host| writeln!(out, "The task is on host '{}'.", host.escape_debug()))
    }

    /// Whether this process has simulated anything.
    #[inline]
    pub(crate) fn has_been_any() -> bool {
        HAS_SIMULATED.load(Relaxed)
    }
}

std::thread_local!(static INTERRUPT_POINT: Cell<fn()> = const { Cell::new(|| ()) });

/// In this thread's simulated runs, makes `point` hear of each place where firmware is about to raise
/// or lower a signal, so that it can play an interrupt there.
pub fn set_interrupt_point(point: fn()) {
    INTERRUPT_POINT.set(point);
}

/// It runs user code.
#[inline]
pub(crate) fn interrupt_point() {
    if SimulatedRun::current().is_some() {
        INTERRUPT_POINT.get()();
    }
}
