//! Tasks on one kernel.

use std::time::Duration;

use cokern::channel::{self, Receiver};
use cokern::kernel::Priority;
use cokern::pool::Pool;
use cokern::sync::Mutex;
use cokern::{Cx, Kernel};
use harness::{Counter, Laps, Params, Resident, Sample, Stopwatch, Timeouts};

pub fn run<T: 'static>(routine: impl FnOnce(&Cx) -> T + 'static) -> T {
    // The kernel paces itself by the clock, so instruction counts repeat only if that stands still.
    if std::env::var_os("VIRTUAL_TIME").is_some() {
        let mut kernel = Kernel::new(cokern_mock::Mock::new());
        let task = kernel.spawn(routine).unwrap();
        return kernel.join(task).unwrap();
    }
    cokern_epoll::run(routine).unwrap()
}

pub fn yielding<const SLEEPER: bool>(params: Params) -> Sample {
    let laps = Laps::leak(params);
    let runner = move |cx: &Cx| {
        let mut runner = laps.enter();
        while runner.again() {
            cx.yield_now().unwrap();
        }
    };
    run(move |cx| {
        if SLEEPER {
            let sleeper = cx.task().priority(Priority::High);
            sleeper.spawn(|cx| cx.sleep(Resident::SLEEP)).unwrap().detach();
        }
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

pub fn channel(params: Params) -> Sample {
    run(move |cx| round_trips::<false>(cx, params))
}

pub fn timeout(params: Params) -> Sample {
    run(move |cx| {
        let mut timeouts = Timeouts::default();
        start_sleepers::<false>(cx, params.size, || timeouts.draw());
        round_trips::<true>(cx, params)
    })
}

fn round_trips<const TIMED: bool>(cx: &Cx, params: Params) -> Sample {
    let (request, requests) = channel::bounded(1);
    let (reply, replies) = channel::bounded(1);
    let echo = move |cx: &Cx| {
        let mut timeouts = Timeouts::default();
        while let Ok(value) = receive::<TIMED>(cx, &requests, &mut timeouts) {
            reply.send(cx, value).unwrap();
        }
    };
    cx.spawn(echo).unwrap().detach();
    let mut timeouts = Timeouts::default();
    let stopwatch = Stopwatch::start();
    let mut sum = 0;
    for index in 0..params.operations {
        request.send(cx, index).unwrap();
        sum += receive::<TIMED>(cx, &replies, &mut timeouts).unwrap();
    }
    stopwatch.stop(sum)
}

#[inline(always)]
fn receive<const TIMED: bool>(
    cx: &Cx,
    receiver: &Receiver<u64>,
    timeouts: &mut Timeouts,
) -> cokern::Result<u64> {
    if TIMED { cx.timeout(timeouts.draw(), || receiver.recv(cx)) } else { receiver.recv(cx) }
}

pub fn lock(params: Params) -> Sample {
    let (laps, mutex) = (Laps::leak(params), Mutex::new(()));
    let runner = move |cx: &Cx, mutex: &Mutex<()>| {
        let mut runner = laps.enter();
        while runner.again() {
            let _held = mutex.lock(cx).unwrap();
            cx.yield_now().unwrap();
        }
    };
    run(move |cx| {
        cx.scope(|scope| {
            (0..params.size).for_each(|_| drop(scope.spawn(|cx| runner(cx, &mutex)).unwrap()))
        })
    });
    laps.sample()
}

pub fn pool(params: Params) -> Sample {
    run(move |cx| {
        let sum = Counter::leak();
        let stopwatch = Stopwatch::start();
        let pool = Pool::new(cx, params.size as usize).unwrap();
        for index in 0..params.operations {
            pool.submit(cx, move |_| sum.add(index)).unwrap().detach();
        }
        pool.wait(cx).unwrap();
        stopwatch.stop(sum.get())
    })
}

fn start_sleepers<const DEEP: bool>(
    cx: &Cx,
    count: u64,
    mut draw: impl FnMut() -> Duration,
) -> u64 {
    let asleep = Counter::leak();
    for _ in 0..count {
        let duration = draw();
        let sleeper = move |cx: &Cx| {
            if DEEP {
                harness::touch_stack();
            }
            asleep.add(1);
            cx.sleep(duration)
        };
        cx.spawn(sleeper).unwrap().detach();
    }
    while asleep.get() < count {
        cx.yield_now().unwrap();
    }
    asleep.get()
}

pub fn parked<const DEEP: bool>(params: Params) -> Sample {
    run(move |cx| {
        let resident = Resident::start();
        let asleep = start_sleepers::<DEEP>(cx, params.size, || Resident::SLEEP);
        if DEEP {
            cx.sleep(Resident::IDLE).unwrap();
        }
        resident.stop(asleep)
    })
}
