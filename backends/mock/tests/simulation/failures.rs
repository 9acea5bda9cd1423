//! What fails a run, and what the report says.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use cokern::sync::Mutex;
use cokern::{Cx, Instant, Result};
use cokern_mock::{Cause, Simulation};

use crate::support::{alone, assert_has, echo, fails, few, ms, race, together};

#[test]
fn a_report_is_a_short_table_with_the_calls_locations() {
    let report = fails(Cause::Panic, race).to_string();
    assert_has(&report, "the test panicked at backends/mock/tests/simulation/support.rs:");
    assert_has(&report, "Shrunk to 1 reordering (*), 0 faults and 0 choices.");
    let header = report.lines().find(|line| line.contains("operation")).unwrap();
    assert_eq!(
        Vec::from_iter(header.split_whitespace()),
        ["time", "host", "task", "operation", "location"]
    );
    assert_eq!(report.lines().filter(|line| line.starts_with('*')).count(), 1);
    let thinks = |line: &&str| line.contains(" think ") && line.contains("support.rs:");
    assert_eq!(report.lines().filter(thinks).count(), 2, "{report}");
}

#[test]
fn a_detached_task_that_panics_fails_the_run_even_after_the_test_has_returned() {
    for delay in [0, 5_000] {
        let report = fails(Cause::Panic, |sim| {
            sim.host("app", move |cx| {
                let doomed = move |cx: &Cx| cx.sleep(ms(delay)).map(|()| panic!("boom"));
                cx.task().name("stray").spawn(doomed).map(drop).unwrap();
            });
        });
        assert_has(report.message(), "task 'stray#2' on host 'app' panicked at ");
        assert_has(report.message(), "\n  boom");
    }
}

#[test]
fn unwrapping_the_final_cancellation_is_explained() {
    let report = fails(Cause::Panic, |sim| drop(sim.host("server", |cx| echo(cx).unwrap())));
    assert_has(report.message(), "The test had returned");
}

fn deadly_embrace(cx: &Cx) {
    let locks = [Mutex::new(()), Mutex::new(())];
    together(cx, 2, |cx, index| {
        let _held = locks[index].lock(cx)?;
        locks[1 - index].lock(cx).map(drop)
    });
}

#[test]
fn a_deadlock_names_who_waits_for_whom_even_if_the_test_does_not_wait() {
    for joined in [true, false] {
        let report = fails(Cause::Deadlock, |sim| {
            let host = sim.host("app", deadly_embrace);
            joined.then(|| sim.join(host));
        });
        assert_has(report.message(), "task '#2' on host 'app' waits in Mutex::lock for '#3' at ");
    }
}

#[test]
fn a_task_that_outlives_its_host_is_a_leak_unless_it_ends_soon() {
    let nap =
        |length| move |cx: &Cx| cx.spawn(move |cx| cx.sleep(length)).map(drop).map_err(Into::into);
    few().check(|sim| alone(sim, nap(ms(1000))));
    let report = fails(Cause::Leak, |sim| alone(sim, nap(Duration::MAX)));
    assert_has(report.message(), "task '#2' on host 'app' waits in sleep at ");
}

#[test]
fn a_task_that_ignores_cancellation_is_a_leak_and_hangs_nothing() {
    let deaf = |cx: &Cx| loop {
        _ = cx.sleep(ms(1));
    };
    assert_has(fails(Cause::Leak, |sim| drop(sim.host("deaf", deaf))).message(), "did not end");
    few().runs(2).check(|sim| drop((sim.host("deaf", deaf), sim.crash("deaf"))));
}

#[test]
fn an_endless_run_meets_the_step_limit_with_a_short_report() {
    let endless = |cx: &Cx| -> Result<()> {
        loop {
            cx.sleep(ms(1))?;
        }
    };
    let report = Simulation::new().step_limit(2_000).run(|sim| alone(sim, endless)).unwrap_err();
    assert_eq!(report.cause(), Cause::StepLimit);
    assert_has(report.message(), "limit of 2000 steps");
    assert!(report.to_string().lines().count() < 40, "{report}");
}

#[test]
fn time_jumps_exactly_when_all_are_idle() {
    let days = Duration::from_secs(60 * 86_400);
    few().check(|sim| {
        assert_eq!(alone(sim, move |cx| cx.sleep(days).map(|()| cx.now())), Instant::ZERO + days);
        sim.sleep(ms(7));
        assert_eq!(sim.now(), Instant::ZERO + days + ms(7));
    });
}

#[test]
fn a_task_that_spins_starves_neither_timers_nor_tasks() {
    few().runs(10).check(|sim| {
        alone(sim, |cx| {
            let done = Cell::new(false);
            together(cx, 3, |cx, index| {
                while index < 2 && !done.get() {
                    if index == 0 { cx.yield_now() } else { cx.checkpoint("poll") }?;
                }
                cx.sleep(ms(100)).map(|()| done.set(true))
            });
            Ok(())
        });
    });
}

#[test]
fn hosts_can_wake_each_other_through_shared_state() {
    few().check(|sim| {
        let counter = Rc::new(Mutex::new(0));
        let hosts = ["a", "b", "c"].map(|name| {
            let counter = Rc::clone(&counter);
            sim.host(name, move |cx| {
                counter.lock(cx).and_then(|mut held| cx.sleep(ms(1)).map(|()| *held += 1))
            })
        });
        assert_eq!(hosts.map(|host| sim.join(host)), [Ok(()); 3]);
        assert_eq!((*counter.try_lock().unwrap(), sim.now()), (3, Instant::ZERO + ms(3)));
    });
}

#[test]
fn misuse_is_named() {
    let says =
        |text, test: fn(&cokern_mock::Sim)| assert_has(fails(Cause::Panic, test).message(), text);
    says("there is no host named \"typo\"", |sim| sim.crash("typo"));
    says("already running", |sim| drop([sim.host("a", echo), sim.host("a", echo)]));
    says("empty range", |sim| _ = sim.random(3..3));
    says("from 0 to 1", |sim| _ = sim.chance(f64::NAN));
    says("was not added with `server`", |sim| drop((sim.host("a", echo), sim.restart("a"))));
    says("has crashed, so it never returns", |sim| {
        _ = sim.join((sim.host("a", echo), sim.crash("a")).0)
    });
    says("would not go forward", |sim| sim.set_clock_drift("a", -1_000_000));
    says("only the test may", |sim| {
        let inner = sim.clone();
        sim.join(sim.host("a", move |_| inner.sleep(ms(1))));
    });
}

#[test]
fn names_stay_text_in_tables_and_in_timelines() {
    const NAME: &str = "a\"},\n\u{1b}[2J</script>\\";
    let report = fails(Cause::Panic, |sim| {
        sim.host(NAME, |cx| {
            cx.task().name(NAME).spawn(|cx| cx.sleep(ms(1)).map(|()| panic!("{NAME}")))
        });
    });
    assert!(!report.to_string().contains('\u{1b}'), "{report}");
    assert_eq!(report.trace().to_string().lines().count(), report.trace().steps().len() + 1);

    let mut json = Vec::new();
    report.trace().write_chrome(&mut json).unwrap();
    let json: serde_json::Value = serde_json::from_slice(&json).unwrap();
    let named = |name: &str| {
        json["traceEvents"]
            .as_array()
            .unwrap()
            .iter()
            .find(|event| event["name"] == name || event["args"]["name"] == name)
            .unwrap()
    };
    assert_eq!(named(NAME)["name"], "process_name");
    let (task, wait) = (named(&format!("{NAME}#2")), named("waits in sleep"));
    assert_eq!((&wait["ph"], &wait["tid"]), (&"X".into(), &task["tid"]));
    assert_eq!(wait["ts"].as_f64().unwrap() + wait["dur"].as_f64().unwrap(), 1000.0);
}
