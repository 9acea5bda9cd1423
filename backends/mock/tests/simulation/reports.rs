//! A report shows what a failure needs, however much else went on.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};

use cokern::net::{TcpListener, TcpStream};
use cokern::{Cx, Result};
use cokern_mock::{Cause, Faults, Sim, Simulation};
use cokern_os::fs;
use cokern_os::sync::{Caller, Semaphore};

use crate::support::{alone, assert_has, fails, ms};

#[test]
fn rare_causes_outlast_thousands_of_other_steps_and_notes() {
    let report = fails(Cause::Panic, |sim| {
        let chatty = sim.clone();
        sim.host("noise", move |cx| {
            (0..2_000).try_for_each(|tick| cx.sleep(ms(1)).map(|()| chatty.note(tick)))
        });
        sim.server("db", |cx| {
            fs::write(cx, "/log", "entry").and(cx.sleep(ms(300))).and(fs::read(cx, "/missing"))
        });
        sim.host("cache", |cx| cx.sleep(ms(400)).and(Err::<(), _>(cokern::Error::Full)));
        sim.sleep(ms(500));
        sim.note("the plug is pulled");
        sim.power_cut("db");
        sim.partition_one_way("db", "cache");
        sim.sleep(ms(2_000));
        sim.read_file("db", "/log").unwrap();
    });
    let text = report.to_string();
    for cause in [
        "File::open /missing fails: NotFound",
        "returns Err(NotFound)",
        "returns Err(Full)",
        "note the plug is pulled",
        "power_cut db",
        "loses the creation of /log",
        "partition db -> cache",
        "note 1999",
    ] {
        assert_has(&text, cause);
    }
    assert!(text.lines().count() < 90, "{text}");
}

#[test]
fn random_bytes_and_lengths_that_decide_nothing_leave_a_replay() {
    let test = |sim: &Sim| {
        let nonce = RandomState::new().hash_one(0);
        let message = nonce.to_le_bytes().repeat(8 + nonce as usize % 2);
        sim.note(nonce);
        sim.host("server", move |cx| {
            TcpListener::bind(cx, "0.0.0.0:1")?.accept()?.0.write_all(&message)
        });
        assert!(alone(sim, |cx| TcpStream::connect(cx, "server:1")?.read(&mut [0; 8])) == 8);
    };
    let report = fails(Cause::Panic, test);
    assert_has(&report, "0 reorderings, 1 fault");
    let replay = Simulation::new().replay(&report.replay().unwrap().to_string());
    assert_eq!(replay.run(test).unwrap_err().cause(), Cause::Panic);
}

#[test]
fn joins_and_calls_that_block_a_thread_show_where_the_program_makes_them() {
    let trace = Simulation::new().trace(0, |sim| {
        alone(sim, |cx| {
            cx.spawn(|_| ())?.join(cx).unwrap();
            Semaphore::new(1).acquire(Caller::thread()).map(drop)
        });
    });
    let files =
        trace.steps().iter().filter_map(|step| step.location.as_ref()).map(|place| &place.0);
    assert_eq!(BTreeSet::from_iter(files), [&file!().to_owned()].into());
}

#[test]
fn a_long_run_shrinks_to_the_one_choice_that_it_needs() {
    let test = |sim: &Sim| {
        let dice = sim.clone();
        let rolls = move |cx: &Cx| -> Result<Vec<u64>> {
            (0..100_000).map(|_| cx.checkpoint("roll").map(|()| dice.random(0..10))).collect()
        };
        assert!(alone(sim, rolls)[77_777] < 5);
    };
    let report = Simulation::new().step_limit(200_000).run(test).unwrap_err();
    assert_has(&report, "0 reorderings, 0 faults and 1 choice.");
    assert_has(&report, "random 5");
}

#[test]
fn shrinking_never_makes_a_long_run_longer() {
    let test = |sim: &Sim| {
        let naps = 20_000 - sim.random(0..19_000);
        alone(sim, move |cx| (0..naps).try_for_each(|_| cx.checkpoint("work")));
        panic!();
    };
    let report = fails(Cause::Panic, test);
    let found = Simulation::new().trace(report.seed().unwrap(), test);
    assert_eq!(report.trace().steps().len(), found.steps().len());
}

#[test]
fn crashes_that_a_failure_does_not_need_are_shrunk_away() {
    for start in 0..10 {
        let simulation = Simulation::new().seeds(start * 100..start * 100 + 100);
        let report = simulation.faults(Faults::none().crashes(0.3)).run(|sim| {
            let dice = sim.clone();
            sim.server("db", move |cx| {
                assert!(!dice.chance(0.05));
                (0..5).try_for_each(|_| fs::write(cx, "/log", "entry"))
            });
            sim.sleep(ms(600_000));
        });
        assert_has(report.unwrap_err(), "0 faults and 1 choice.");
    }
}
