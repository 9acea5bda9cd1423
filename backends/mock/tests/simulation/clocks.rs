//! Each host's wall clock, and drift.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use cokern::Instant;
use cokern_mock::Faults;

use crate::support::{alone, few, ms, outcomes};

/// In milliseconds.
fn between(a: SystemTime, b: SystemTime) -> i64 {
    b.duration_since(a)
        .map_or_else(|back| -(back.duration().as_millis() as i64), |on| on.as_millis() as i64)
}

#[test]
fn hosts_disagree_by_default_and_each_keeps_its_clock_over_a_restart() {
    let start = UNIX_EPOCH + Duration::from_secs(1_767_225_600);
    let skews = |faults| {
        outcomes(few().runs(200).faults(faults), |sim| {
            let first = alone(sim, |cx| Ok(cx.system_time()));
            assert_eq!(alone(sim, |cx| cx.sleep(ms(7)).map(|()| cx.system_time())), first + ms(7));
            assert_eq!(sim.system_time("app"), first + ms(7));
            (between(start, first), between(first + ms(7), sim.system_time("other")) != 0)
        })
    };
    assert_eq!(skews(Faults::none()), [(0, false)]);
    let seen = skews(Faults::default());
    assert_eq!((seen[0].0, seen[seen.len() - 1].0), (-250, 250));
    assert!(seen.iter().any(|(_, differs)| *differs));
}

#[test]
fn on_request_wall_clocks_drift_and_jump_while_timers_do_not() {
    let second = |faults| {
        let seen = outcomes(few().runs(300).faults(faults), |sim| {
            let (before, after) = alone(sim, |cx| {
                Ok((cx.system_time(), cx.sleep(ms(1_000)).map(|()| cx.system_time())?))
            });
            assert_eq!(sim.now(), Instant::ZERO + ms(1_000));
            between(before, after)
        });
        (seen[0], seen[seen.len() - 1])
    };
    assert_eq!(second(Faults::none().clock_drift(10_000)), (990, 1_010));
    assert_eq!(second(Faults::none().clock_steps(0.9)), (1_000 - 20_480, 1_000 + 20_480));
}

#[test]
fn the_test_sets_a_wall_clock_and_makes_timers_drift() {
    few().check(|sim| {
        sim.set_system_time("app", UNIX_EPOCH + ms(5_000));
        let app = sim.host("app", |cx| cx.sleep(ms(1_000)).map(|()| (cx.now(), cx.system_time())));
        sim.sleep(ms(400));
        sim.set_clock_drift("app", 500_000);
        assert_eq!(sim.join(app), Ok((Instant::ZERO + ms(1_000), UNIX_EPOCH + ms(6_000))));
        assert_eq!(sim.now(), Instant::ZERO + ms(800));
    });
}

#[test]
fn outside_a_simulation_the_date_and_random_bytes_are_the_systems() {
    let (kernel, before) = (cokern::Kernel::new(cokern_mock::Mock::new()), SystemTime::now());
    assert!(between(before, kernel.cx().system_time()).abs() < 600_000);
    let [mut a, mut b] = [[0; 32]; 2];
    kernel.cx().fill_random(&mut a).and(kernel.cx().fill_random(&mut b)).unwrap();
    assert_ne!(a, b);
}
