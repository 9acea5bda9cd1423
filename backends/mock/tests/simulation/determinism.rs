//! The same choices give the same run, and code that breaks this is found out.

use std::cell::Cell;
use std::collections::{BTreeSet, HashMap};
use std::hash::Hasher;

use cokern::net::{TcpStream, UdpSocket};
use cokern::{Cx, Result};
use cokern_mock::{Cause, Faults, Sim, Simulation};

use crate::support::{alone, ask, assert_has, echo, fails, few, ms, together};

/// Makes every kind of choice.
fn busy_world(sim: &Sim) {
    sim.server("server", echo);
    let rounds = sim.random(1..5);
    let client = move |cx: &Cx| {
        together(cx, 2, |cx, index| {
            UdpSocket::bind(cx, "0.0.0.0:0")?.send_to(b"hello", "server:1")?;
            let stream = TcpStream::connect(cx, "server:1")?;
            stream.write_all(&b"a longer message"[..8 + cx.choose(8)])?;
            (0..rounds).try_for_each(|_| cx.timeout(ms(50), || ask(&stream, index as u8).map(drop)))
        });
    };
    for host in ["a", "b"].map(|name| sim.host(name, client)) {
        sim.join(host);
    }
}

fn fingerprint(seed: u64) -> u64 {
    let mut hasher = fnv::FnvHasher::default();
    for step in Simulation::new().faults(Faults::all()).trace(seed, busy_world).steps() {
        let line = format!(
            "{:?} {} {} {} {}",
            step.time, step.host, step.task, step.operation, step.detail
        );
        hasher.write(line.as_bytes());
    }
    hasher.finish()
}

/// If this fails after a change to the simulator, see whether saved replays still make their choices.
#[test]
fn seeds_give_the_same_traces_in_every_process_and_on_every_architecture() {
    let fingerprints = BTreeSet::from_iter((0..100).map(fingerprint));
    assert_eq!(fingerprints.len(), 100);
    assert_eq!(fingerprints.into_iter().fold(0, u64::wrapping_add), 6_782_520_192_543_414_545);
}

#[test]
fn deterministic_code_passes_the_double_run() {
    few().faults(Faults::all()).twice().check(busy_world);
}

/// The first byte of what it sends is always the same, and the part that a trace shows too.
fn send_in_hash_order(cx: &Cx) -> Result<Vec<u8>> {
    let keys = HashMap::<u8, ()>::from_iter((0..64).map(|key| (key, ()))).into_keys();
    let message = Vec::from_iter([b'-'; 32].into_iter().chain(keys));
    cx.sleep(ms(1))?;
    UdpSocket::bind(cx, "0.0.0.0:0")?.send_to(&message, "localhost:9")?;
    Ok(message)
}

#[test]
fn iterating_a_hash_map_is_reported_at_the_first_step_that_differs() {
    let report = few().twice().run(|sim| drop(alone(sim, send_in_hash_order))).unwrap_err();
    assert_eq!((report.cause(), report.seed()), (Cause::Nondeterminism, Some(0)));
    assert_has(
        report.message(),
        "first differ at step 4:\n  first:  1ms  app  main  UdpSocket::send_to",
    );
    assert_has(
        &report,
        if cfg!(windows) {
            "set COKERN_SEED=0&& set COKERN_TWICE=1&& "
        } else {
            "COKERN_SEED=0 COKERN_TWICE=1 "
        },
    );
}

#[test]
fn a_failure_that_cannot_be_repeated_is_reported_as_such_without_being_asked() {
    let report = fails(Cause::Nondeterminism, |sim| {
        assert!(alone(sim, send_in_hash_order)[32] < 32, "unlucky")
    });
    assert_has(report.message(), "first differ at step 4");
    assert_has(report.message(), "unlucky");
    assert!(report.replay().is_none());

    let first = Cell::new(true);
    let report = fails(Cause::Nondeterminism, |_| assert!(!first.replace(false)));
    assert_has(report.message(), "not when it was repeated");
}
