//! The login scenario in cokern's simulator and in turmoil, and a lock in cokern's and in shuttle.

mod counter;
mod turmoil;

use std::cell::Cell;

use cokern_examples::{login, race};
use cokern_mock::Simulation;
use harness::{Entry, Params, Routine, Sample, Stopwatch};

fn ours(params: Params) -> Sample {
    let (runs, sum, stopwatch) = (Cell::new(0), Cell::new(0), Stopwatch::start());
    Simulation::new().runs(params.operations).check(|sim| {
        race::two_clients_want_one_name(sim, login::set_if_new);
        sum.set(sum.get() + runs.replace(runs.get() + 1));
    });
    stopwatch.stop(sum.get())
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    harness::main(&[
        Entry::new("cokern", Routine::Simulate, ours),
        Entry::new("turmoil", Routine::Simulate, turmoil::tuned),
        Entry::new("turmoil-defaults", Routine::Simulate, turmoil::with_defaults),
        Entry::new("cokern", Routine::SimulateTasks, counter::ours),
        Entry::new("shuttle", Routine::SimulateTasks, counter::shuttle),
    ])
}
