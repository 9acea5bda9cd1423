//! One run of a test: its hosts, and the loop that steps them.

mod ambient;
mod cluster;
mod core_loop;
mod ending;
mod guest;
mod hosts;
mod process;
mod sim;
mod sources;
mod stuck;
mod thread;
mod threads;

use std::panic::{self, AssertUnwindSafe};
use std::rc::Rc;

use super::choice::{Choice, ChoiceSource, Chooser};
use super::settings::Settings;
use super::trace::Trace;
use super::world::{Verdict, World, panics};
pub use ambient::fill_random;
pub use guest::{Guest, HostAccess};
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
    /// The entries that its trace has, or would have.
    pub(crate) length: u64,
    pub(crate) choices: Vec<Choice>,
    pub(crate) trace: Trace,
}

impl Outcome {
    pub(crate) fn fails_like(&self, goal: &Verdict) -> bool {
        self.verdict.as_ref().is_some_and(|verdict| verdict.resembles(goal))
    }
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
    let world = Rc::new(World::new(chooser, settings.faults, keep >= Keep::Trace));
    let sim = Sim(Rc::new(cluster::Cluster::new(&world, settings)));
    ambient::within(&sim.0, || run_test(&sim, test))
}

fn run_test(sim: &Sim, test: &dyn Fn(&Sim)) -> Outcome {
    let world = &sim.0.world;
    let ended = panic::catch_unwind(AssertUnwindSafe(|| {
        test(sim);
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
            length: state.steps + state.length,
            choices: state.chooser.made.take().unwrap_or_default(),
            trace: state.journal.take().map(|journal| journal.trace).unwrap_or_default(),
        }
    };
    sim.0.clear();
    world.state.borrow().end_run();
    outcome
}
