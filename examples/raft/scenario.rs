//! The cluster in the simulator.

use std::path::Path;
use std::time::Duration;

use cokern_mock::{Faults, Sim};

use crate::{client, node};

const HOSTS: [&str; 3] = ["node-0", "node-1", "node-2"];

/// Clients work through every kind of random fault, and through one power cut of the whole cluster.
pub(crate) fn everything_goes_wrong(sim: &Sim) {
    let nodes = HOSTS.map(|host| format!("{host}:7000"));
    sim.set_faults(Faults::all());
    for (id, host) in HOSTS.into_iter().enumerate() {
        let (nodes, notes) = (nodes.clone(), sim.clone());
        sim.server(host, move |cx| {
            node::serve(cx, id, Path::new("/var/raft"), &nodes, |error| notes.note(error))
        });
        sim.set_clock_drift(host, sim.random(0..100_000) as i32);
    }
    let clients = sim.host("clients", move |cx| client::exercise(cx, &nodes, 6));

    sim.sleep(Duration::from_millis(sim.random(200..1_000)));
    HOSTS.iter().for_each(|host| sim.power_cut(host));
    HOSTS.iter().for_each(|host| sim.restart(host));
    sim.sleep(Duration::from_millis(sim.random(0..1_500)));
    sim.stop_faults();

    let history = sim.join_within(clients, Duration::from_secs(10)).unwrap();
    assert!(history.is_linearizable(), "no order of the operations explains {history:?}");
}

#[test]
fn the_register_is_linearizable_and_recovers() {
    cokern_mock::Simulation::new().runs(100).check(everything_goes_wrong);
}
