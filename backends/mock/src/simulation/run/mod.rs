//! One run of a test: its hosts, and the loop that steps them.

mod cluster;
mod host;
mod journal;
mod panics;
mod sim;
mod stuck;
mod world;

use std::panic::{self, AssertUnwindSafe};
use std::rc::Rc;

use super::choice::{Choice, Origin, Tape};
use super::settings::Settings;
use super::trace::Trace;
pub use sim::{Host, Sim};
pub(crate) use world::World;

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
    /// A host did not finish in the time that [`Sim::join_within`] gave it.
    NoProgress,
    /// The same choices gave two different runs.
    Nondeterminism,
    /// The code no longer takes the steps of a replay.
    Divergence,
    /// A replay string or an environment variable cannot be used.
    InvalidInput,
}

/// How a run failed.
#[derive(Clone, Debug)]
pub(crate) struct Verdict {
    pub(crate) cause: Cause,
    pub(crate) message: String,
    /// Where the panic was.
    place: Option<(String, u32)>,
}

impl Verdict {
    /// Whether both seem to be one bug. Messages may differ, as they often hold values.
    pub(crate) fn resembles(&self, other: &Self) -> bool {
        (self.cause, &self.place) == (other.cause, &other.place)
    }
}

/// How much is kept of a run. Each costs more than the one before.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Keep {
    Verdict,
    Choices,
    Trace,
    /// Also lets the panic hook print, perhaps with a backtrace.
    Everything,
}

pub(crate) struct Outcome {
    pub(crate) verdict: Option<Verdict>,
    pub(crate) steps: u64,
    pub(crate) choices: Vec<Choice>,
    pub(crate) trace: Trace,
}

/// Runs `test` once.
pub(crate) fn run(settings: &Settings, origin: Origin, keep: Keep, test: &dyn Fn(&Sim)) -> Outcome {
    let _listening = panics::Listening::new(keep != Keep::Everything);
    let tape = Tape { origin, made: (keep >= Keep::Choices).then(Vec::new) };
    let world = Rc::new(World::new(tape, keep >= Keep::Trace));
    let sim = Sim::new(&world, settings.clone());
    let ended = panic::catch_unwind(AssertUnwindSafe(|| {
        test(&sim);
        _ = sim.0.finish();
    }));
    if let Err(payload) = ended
        && !payload.is::<cluster::Failed>()
    {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let text = text.or_else(|| payload.downcast_ref::<&str>().copied());
        world.panicked("the test", text.unwrap_or("(a payload that is not a string)"), "");
    }
    let outcome = {
        let state = &mut *world.state.borrow_mut();
        Outcome {
            verdict: state.verdict.clone(),
            steps: state.steps,
            choices: state.tape.made.take().unwrap_or_default(),
            trace: state.journal.take().map(|journal| journal.trace).unwrap_or_default(),
        }
    };
    sim.0.clear();
    outcome
}
