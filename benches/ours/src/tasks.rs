//! Tasks on one kernel.

use std::time::Duration;

use cokern::Cx;
use harness::{Counter, Laps, Params, Resident, Sample, Stopwatch};

fn run<T: 'static>(routine: impl FnOnce(&Cx) -> T + 'static) -> T {
    cokern_epoll::run(routine).unwrap()
}

pub fn yielding(params: Params) -> Sample {
    let laps = Laps::leak(params);
    let runner = move |cx: &Cx| {
        let mut runner = laps.enter();
        while runner.again() {
            cx.yield_now().unwrap();
        }
    };
    run(move |cx| {
        for task in Vec::from_iter((0..params.size).map(|_| cx.spawn(runner).unwrap())) {
            task.join(cx).unwrap();
        }
    });
    laps.sample()
}

pub fn spawn(params: Params) -> Sample {
    run(move |cx| {
        let stopwatch = Stopwatch::start();
        let results =
            (0..params.operations).map(|index| cx.spawn(move |_| index).unwrap().join(cx).unwrap());
        stopwatch.stop(results.sum())
    })
}

fn start_sleepers(cx: &Cx, count: u64, mut draw: impl FnMut() -> Duration) -> u64 {
    let asleep = Counter::leak();
    for _ in 0..count {
        let duration = draw();
        let sleeper = move |cx: &Cx| {
            asleep.add(1);
            cx.sleep(duration)
        };
        cx.spawn(sleeper).unwrap();
    }
    while asleep.get() < count {
        cx.yield_now().unwrap();
    }
    asleep.get()
}

pub fn parked(params: Params) -> Sample {
    run(move |cx| {
        let resident = Resident::start();
        resident.stop(start_sleepers(cx, params.size, || Resident::SLEEP))
    })
}
