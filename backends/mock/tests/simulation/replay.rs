//! Shrinking, and replay strings.

use cokern::kernel::Priority;
use cokern_mock::{Cause, Replay, ReplayError, Sim, Simulation};

use crate::support::{alone, assert_has, count_twice, fails, ms, race};

fn saved(test: impl Fn(&Sim)) -> String {
    fails(Cause::Panic, test).replay().unwrap().to_string()
}

#[test]
fn choices_shrink_to_the_least_that_fail() {
    let report = fails(Cause::Panic, |sim| {
        let numbers = [(); 20].map(|()| sim.random(10..1_000_000));
        let (letter, lucky) = (sim.choose(&['a', 'b', 'c', 'd']), sim.chance(0.5));
        assert!(
            numbers[7] < 1234 || *letter < 'c',
            "{} {letter} {lucky}",
            numbers.iter().sum::<u64>()
        );
    });
    assert_has(report.message(), &format!("{} c false", 19 * 10 + 1234));
    assert_has(&report, "0 reorderings, 0 faults and 2 choices");
}

#[test]
fn shrinking_does_not_slip_to_another_bug() {
    let report = fails(Cause::Panic, |sim| {
        let number = sim.random(0..1_000_000);
        assert!(number > 2, "tiny");
        assert!(number < 10, "large {number}");
    });
    assert_has(report.message(), "large 10");
}

/// If this fails after a change to the format, raise its version.
#[test]
fn the_string_of_a_known_failure_stays_the_same() {
    assert_eq!(saved(race), "cokern2-lwcv6woBAQEAAgAAAYLM6hwbPyunSSdsxm2a");
}

#[test]
fn a_fix_that_keeps_the_steps_passes_the_replay() {
    let summary = Simulation::new().replay(&saved(race)).check(|sim| count_twice(sim, false));
    assert_eq!(summary.runs(), 1);
}

fn naps(count: u64, odd: u64) -> impl Fn(&Sim) {
    move |sim| {
        alone(sim, move |cx| {
            (0..count).try_for_each(|nap| cx.sleep(ms(1 + u64::from(nap == odd))))
        });
        assert!(odd < count);
    }
}

#[test]
fn changed_code_diverges_at_the_first_step_that_differs() {
    let diverges = |before, after, text| {
        let report = Simulation::new().replay(&saved(before)).run(after).unwrap_err();
        assert_eq!(report.cause(), Cause::Divergence);
        assert_has(report.message(), text);
    };
    diverges(naps(5, 9), naps(5, 2), "at step 7:\n  now: 4ms  app  main  sleep");
    diverges(naps(500, 999), naps(500, 100), "at step 201 or one of the 3 after it");
    let report = Simulation::new().replay(&saved(race)).run(|_| {}).unwrap_err();
    assert_has(report.message(), "at step 1:\n  now: (the run has ended)");
}

#[test]
fn a_regression_is_tried_before_the_search() {
    let rare = |sim: &Sim| assert!(sim.random(0..100) < 99);
    let one_run = Simulation::new().runs(1);
    one_run.check(rare);
    assert_eq!(one_run.regression(&saved(rare)).run(rare).unwrap_err().cause(), Cause::Panic);
}

#[test]
fn a_string_that_is_cut_changed_foreign_or_huge_is_refused() {
    let good = saved(race);
    assert_eq!(format!(" {good}\n").parse::<Replay>().unwrap().to_string(), good);
    for index in 0..good.len() {
        let other = if &good[index..=index] == "A" { "B" } else { "A" };
        for bad in [&good[..index], &[&good[..index], other, &good[index + 1..]].concat()] {
            assert_eq!(bad.parse::<Replay>(), Err(ReplayError::Malformed), "{bad}");
        }
    }
    let refused = |text: &str, error: ReplayError, words| {
        assert_eq!(text.parse::<Replay>(), Err(error));
        for simulation in [Simulation::new().replay(text), Simulation::new().regression(text)] {
            let report = simulation.run(|_| unreachable!()).unwrap_err();
            assert_eq!(report.cause(), Cause::InvalidInput);
            assert_has(report, words);
        }
    };
    refused(&good.replacen('2', "1", 1), ReplayError::Malformed, "malformed");
    refused("cokern2-é\0", ReplayError::Malformed, "malformed");
    refused(&good.replacen('2', "3", 1), ReplayError::Version(3), "has version 3");
    refused(&good.repeat(500_000), ReplayError::TooLong, "longer than 16777216 bytes");
}

/// It fails unless the task of high priority runs first, which version 1 did not do by default.
fn high_priority_first(sim: &Sim) {
    let first = alone(sim, |cx| {
        let first = &std::cell::OnceCell::new();
        cx.scope(|scope| {
            for priority in [Priority::Normal, Priority::High] {
                cx.task()
                    .priority(priority)
                    .spawn_scoped(scope, move |_| first.set(priority))
                    .unwrap()
                    .detach();
            }
        });
        Ok(first.get().copied())
    });
    assert_eq!(first, Some(Priority::High));
}

/// The strings of the planted bugs are tried with those.
#[test]
fn a_string_of_version_1_keeps_its_order_and_survives_being_saved_again() {
    let old = "cokern1-jM-whAgAlXbuC8oZ_9H-6c4m";
    let new = old.parse::<Replay>().unwrap().to_string();
    assert!(new.starts_with("cokern2-"));
    for text in [old, &new] {
        let report = Simulation::new().replay(text).run(high_priority_first).unwrap_err();
        assert_eq!(report.cause(), Cause::Panic);
    }
}
