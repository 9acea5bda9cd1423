//! Why a run failed.

/// Why a [`Simulation`](crate::Simulation) failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cause {
    /// A task, or the test itself, panicked.
    Panic,
    /// The test waits for a host and nothing can happen any more, or tasks wait for each other.
    Deadlock,
    /// A task outlived its host's function, or did not end when it was cancelled.
    Leak,
    /// The run took more steps than its [limit](crate::Simulation::step_limit).
    StepLimit,
    /// A host did not finish in the time that [`Sim::join_within`](crate::Sim::join_within) gave it.
    NoProgress,
    /// The same choices gave two different runs.
    Nondeterminism,
    /// The code no longer takes the steps of a replay.
    Divergence,
    /// A replay string or an environment variable cannot be used.
    InvalidInput,
    /// A program that `cokern-process` runs ended when the test did not expect that.
    Exit,
    /// A program that `cokern-process` runs could not be started, or made a call that is not simulated.
    Unsupported,
}

/// How a run failed.
#[derive(Clone, Debug)]
pub(crate) struct Verdict {
    pub(crate) cause: Cause,
    pub(crate) message: String,
    /// Where the panic was.
    pub(super) place: Option<(String, u32)>,
}

impl Verdict {
    /// Whether both are probably the same bug. It ignores messages, which often contain values.
    pub(crate) fn resembles(&self, other: &Self) -> bool {
        (self.cause, &self.place) == (other.cause, &other.place)
    }
}
