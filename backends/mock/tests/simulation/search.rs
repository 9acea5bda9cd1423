//! Schedules, and sharing out the seeds.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Mutex;

use cokern::net::TcpStream;
use cokern::{Cx, Signal, channel, select};
use cokern_mock::{Cause, Schedule, Sim, Simulation};

use crate::support::{alone, ask, count_twice, echo, race, together};

fn exhaustive(reorderings: u8) -> Simulation {
    Simulation::new().schedule(Schedule::Exhaustive { reorderings })
}

#[test]
fn an_exhaustive_search_sees_every_interleaving_across_hosts() {
    let seen = RefCell::new(BTreeSet::new());
    let summary = exhaustive(u8::MAX).check(|sim| {
        let log = Rc::new(RefCell::new(String::new()));
        let hosts = ["a", "b", "c"].map(|name| {
            let log = Rc::clone(&log);
            sim.host(name, move |cx| {
                *log.borrow_mut() += name;
                cx.checkpoint("step").map(|()| *log.borrow_mut() += name)
            })
        });
        assert_eq!(hosts.map(|host| sim.join(host)), [Ok(()); 3]);
        seen.borrow_mut().insert(log.take());
    });
    // 6! / (2! 2! 2!), each exactly once.
    assert_eq!((seen.borrow().len(), summary.runs(), summary.is_complete()), (90, 90, true));
}

#[test]
fn an_exhaustive_search_keeps_to_its_bound_and_says_whether_it_finished() {
    assert!(exhaustive(0).check(race).is_complete());
    let report = exhaustive(1).run(race).unwrap_err();
    assert_eq!(
        (report.cause(), report.seed(), report.replay().is_some()),
        (Cause::Panic, None, true)
    );

    let fixed = |sim: &Sim| count_twice(sim, false);
    let all = exhaustive(2).check(fixed).runs();
    assert!(exhaustive(2).runs(all).check(fixed).is_complete());
    assert!(!exhaustive(2).runs(all - 1).check(fixed).is_complete());
}

#[test]
fn an_exhaustive_search_tries_every_choice_and_tie() {
    let summary = exhaustive(0).check(|sim| {
        let ties = sim.random(2..5) as usize;
        alone(sim, move |cx| Ok(cx.choose(ties)));
    });
    assert_eq!(summary.runs(), 2 + 3 + 4);
}

#[test]
fn priorities_find_what_needs_a_task_held_back_for_long() {
    // The first task has to stay out of 200 calls of the second, and then run before its last.
    let overtaken = |sim: &Sim| {
        alone(sim, |cx| {
            let progress = Cell::new(0);
            together(cx, 2, |cx, index| {
                assert!(index == 1 || progress.get() < 200);
                (0..200 * index)
                    .try_for_each(|_| cx.yield_now().map(|()| progress.update(|count| count + 1)))
            });
            Ok(())
        });
    };
    let with = |schedule| Simulation::new().runs(100).schedule(schedule).run(overtaken);
    assert!(with(Schedule::Random).is_ok());
    assert!(with(Schedule::Pct { depth: 1 }).is_err());
    assert!(Simulation::new().schedule(Schedule::Pct { depth: 1 }).run(race).is_ok());
    assert!(Simulation::new().schedule(Schedule::Pct { depth: 2 }).run(race).is_err());
}

#[test]
fn shards_and_threads_each_try_every_seed_once() {
    let seen = Mutex::new(Vec::new());
    let record = |sim: &Sim| seen.lock().unwrap().push(sim.random(0..u64::MAX));
    let take = || {
        let mut seen = std::mem::take(&mut *seen.lock().unwrap());
        seen.sort_unstable();
        seen
    };
    let simulation = Simulation::new().seeds(u64::MAX - 100..u64::MAX);
    assert_eq!(simulation.check(record).runs(), 100);
    let all = take();
    assert_eq!(
        [0, 1, 2].map(|job| simulation.clone().shard(job, 3).check(record).runs()),
        [34, 33, 33]
    );
    assert_eq!(take(), all);
    simulation.check_parallel(4, record);
    assert_eq!(take(), all);
    assert_eq!(simulation.shard(500, 1000).check(record).runs(), 0);
}

#[test]
fn threads_report_the_lowest_failing_seed() {
    let rare = |sim: &Sim| assert!(sim.random(0..50) > 0);
    let alone = Simulation::new().run(rare).unwrap_err();
    for threads in [0, 2, 8] {
        let shared = Simulation::new().run_parallel(threads, rare).unwrap_err();
        assert_eq!((shared.seed(), shared.trace()), (alone.seed(), alone.trace()));
    }
}

#[test]
fn channels_selects_and_wakers_are_scheduled_like_everything_else() {
    let seen = RefCell::new(BTreeSet::new());
    let summary = exhaustive(2).check(|sim| {
        let ((sender, numbers), signal) = (channel::bounded(0), Rc::new(Signal::new()));
        let raised = Rc::clone(&signal);
        sim.host("sender", move |cx| sender.send(cx, 1).is_ok());
        sim.host("raiser", move |cx| cx.checkpoint("think").map(|()| raised.raise()));
        let winner = alone(sim, move |cx| {
            select! { cx;
                number = recv(&numbers) => number.map_or("closed", |_| "number"),
                () = signal(&signal) => "signal",
            }
        });
        seen.borrow_mut().insert(winner);
    });
    assert!(summary.is_complete());
    assert_eq!(Vec::from_iter(seen.take()), ["number", "signal"]);
}

#[test]
fn hundreds_of_hosts_and_thousands_of_tasks_fit_in_a_run() {
    Simulation::new().runs(4).check(|sim| {
        sim.host("server", echo);
        let client = |cx: &Cx| {
            let answered = Cell::new(0);
            together(cx, 5, |cx, _| {
                let reply = ask(&TcpStream::connect(cx, "server:1")?, 1)?;
                answered.update(|count| count + reply);
                Ok(())
            });
            answered.get()
        };
        let clients =
            Vec::from_iter((0..300).map(|index| sim.host(&format!("client{index}"), client)));
        assert!(clients.into_iter().all(|client| sim.join(client) == 5));
    });
}
