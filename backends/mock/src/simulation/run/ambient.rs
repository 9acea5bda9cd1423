//! Reaching this thread's run from code that has no `Cx`.

use std::cell::RefCell;
use std::fmt;
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use cokern::machine::{SimulatedRun, set_simulated_caller};

use super::cluster::Cluster;
use crate::simulation::choice::Actor;
use crate::simulation::world::{Beacon, By};

thread_local!(static CURRENT: RefCell<Option<Rc<Cluster>>> = const { RefCell::new(None) });

fn current() -> Option<Rc<Cluster>> {
    CURRENT.try_with(|current| current.borrow().clone()).ok().flatten()
}

/// Calls `run` with `cluster` as this thread's run. `run` does not panic.
pub(super) fn within<T>(cluster: &Rc<Cluster>, run: impl FnOnce() -> T) -> T {
    static RUNS: AtomicU64 = AtomicU64::new(0);
    set_simulated_caller(|| current()?.threads.running());
    let _entered =
        SimulatedRun { number: RUNS.fetch_add(1, Relaxed), report, seed: Beacon::own().seed() }
            .enter();
    let outer = CURRENT.replace(Some(Rc::clone(cluster)));
    let value = run();
    CURRENT.set(outer);
    value
}

fn report(message: fmt::Arguments<'_>) {
    // Nothing can wait during a panic, so what is reported then would only mislead.
    if let Some(cluster) = current().filter(|_| !std::thread::panicking()) {
        let text = message.to_string();
        cluster.world.event("report", By::Caller(None), |step| step.quote(text));
    }
}

/// Fills `bytes` from the seed and returns true, if this thread is in a simulated run.
///
/// It is [`Cx::fill_random`](cokern::Cx::fill_random) for libraries that have no `Cx`, such as those
/// that use `getrandom`. The manual's page on simulation shows how to connect the two.
#[must_use = "outside a simulation it leaves the bytes as they were"]
pub fn fill_random(bytes: &mut [u8]) -> bool {
    let Some(cluster) = current() else { return false };
    match cluster.threads.running() {
        Some(cx) => cx.fill_random(bytes).is_ok(),
        None => {
            cluster.entropy.fill(&cluster.world, Actor::TEST, bytes);
            true
        }
    }
}
