//! One run of a test: its hosts, and the loop that steps them.

mod cluster;
mod host;
mod sim;
mod stuck;

use std::panic::{self, AssertUnwindSafe};
use std::rc::Rc;

use super::choice::{Choice, ChoiceSource, Chooser};
use super::settings::Settings;
use super::trace::Trace;
use super::world::{Verdict, World, panics};
pub use sim::{Host, Sim};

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
pub(crate) fn run(
    settings: &Settings,
    source: ChoiceSource,
    keep: Keep,
    test: &dyn Fn(&Sim),
) -> Outcome {
    let _capture = panics::Capture::new(keep != Keep::Everything);
    let chooser = Chooser { source, made: (keep >= Keep::Choices).then(Vec::new) };
    let world = Rc::new(World::new(chooser, keep >= Keep::Trace));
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
            choices: state.chooser.made.take().unwrap_or_default(),
            trace: state.journal.take().map(|journal| journal.trace).unwrap_or_default(),
        }
    };
    sim.0.clear();
    outcome
}
