//! may: stackful tasks, here on one worker thread.

pub mod bursts;

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use harness::http::{self, Requests};
use harness::{Counter, Laps, Params, Resident, Sample, Stopwatch, Timeouts};
use may::coroutine::{self, JoinHandle};
use may::net::{TcpListener, TcpStream};
use may::sync::{Semphore, mpsc, spsc};

/// Each stack and each guard page is a mapping, and Linux limits their number.
pub fn most_tasks() -> u64 {
    const SPARE_STACKS: u64 = 2_000;
    let limit = std::fs::read_to_string("/proc/sys/vm/max_map_count").unwrap();
    limit.trim().parse::<u64>().unwrap() / 2 - SPARE_STACKS
}

#[allow(unsafe_code, reason = "may has no safe spawn")]
fn go<T: Send + 'static>(task: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    // SAFETY: No task here holds a thread-local across a switch or comes near its stack's end.
    unsafe { coroutine::spawn(task) }
}

fn run<T: Send + 'static>(routine: impl FnOnce() -> T + Send + 'static) -> T {
    // The driver does the pinning.
    may::config().set_workers(1).set_worker_pin(false);
    go(routine).join().unwrap()
}

pub fn yielding<const SLEEPER: bool>(params: Params) -> Sample {
    let laps = Laps::leak(params);
    let runner = move || {
        let mut runner = laps.enter();
        while runner.again() {
            coroutine::yield_now();
        }
    };
    run(move || {
        let _sleeper = SLEEPER.then(|| go(|| coroutine::sleep(Resident::SLEEP)));
        for task in Vec::from_iter((0..params.size).map(|_| go(runner))) {
            task.join().unwrap();
        }
    });
    laps.sample()
}

pub fn spawn(params: Params) -> Sample {
    run(move || {
        let stopwatch = Stopwatch::start();
        stopwatch.stop((0..params.operations).map(|index| go(move || index).join().unwrap()).sum())
    })
}

/// may has no bounded channel. These never hold more than one message.
pub fn channel(params: Params) -> Sample {
    run(move || {
        let (request, requests) = spsc::channel();
        let (reply, replies) = spsc::channel();
        go(move || requests.iter().for_each(|value| reply.send(value).unwrap()));
        round_trips(params, |index| {
            request.send(index).unwrap();
            replies.recv().unwrap()
        })
    })
}

pub fn timeout(params: Params) -> Sample {
    run(move || {
        let mut timeouts = Timeouts::default();
        start_sleepers::<false>(params.size, || timeouts.draw());
        let (request, requests) = mpsc::channel();
        let (reply, replies) = mpsc::channel();
        go(move || {
            let mut timeouts = Timeouts::default();
            while let Ok(value) = requests.recv_timeout(timeouts.draw()) {
                reply.send(value).unwrap();
            }
        });
        let mut timeouts = Timeouts::default();
        round_trips(params, |index| {
            request.send(index).unwrap();
            replies.recv_timeout(timeouts.draw()).unwrap()
        })
    })
}

fn round_trips(params: Params, round_trip: impl FnMut(u64) -> u64) -> Sample {
    let stopwatch = Stopwatch::start();
    stopwatch.stop((0..params.operations).map(round_trip).sum())
}

fn start_sleepers<const DEEP: bool>(count: u64, mut draw: impl FnMut() -> Duration) -> u64 {
    let asleep = Counter::leak();
    for _ in 0..count {
        let duration = draw();
        go(move || {
            if DEEP {
                harness::touch_stack();
            }
            asleep.add(1);
            coroutine::sleep(duration);
        });
    }
    // A task that only yields would keep new ones from starting.
    while asleep.get() < count {
        coroutine::sleep(Duration::from_millis(1));
    }
    asleep.get()
}

pub fn pool(params: Params) -> Sample {
    may::config().set_pool_capacity(params.size as usize);
    run(move || {
        let sum = Counter::leak();
        let stopwatch = Stopwatch::start();
        let places: &Semphore = Box::leak(Box::new(Semphore::new(params.size as usize)));
        for index in 0..params.operations {
            places.wait();
            go(move || {
                sum.add(index);
                places.post();
            });
        }
        (0..params.size).for_each(|_| places.wait());
        stopwatch.stop(sum.get())
    })
}

pub fn parked<const DEEP: bool>(params: Params) -> Sample {
    if DEEP {
        // In words. The default is 32 KiB.
        may::config().set_stack_size((128 << 10) / size_of::<usize>());
    }
    // Stacks made in advance would not be counted.
    may::config().set_pool_capacity(1);
    run(move || {
        let resident = Resident::start();
        let asleep = start_sleepers::<DEEP>(params.size, || Resident::SLEEP);
        if DEEP {
            coroutine::sleep(Resident::IDLE);
        }
        resident.stop(asleep)
    })
}

pub fn serve(address: SocketAddr) -> io::Result<()> {
    run(move || {
        let listener = TcpListener::bind(address)?;
        http::configure(listener.inner())?;
        http::announce(listener.local_addr()?);
        loop {
            let (stream, _) = listener.accept()?;
            go(move || converse(stream));
        }
    })
}

fn converse(mut stream: TcpStream) -> io::Result<()> {
    let (mut requests, mut buffer) = (Requests::default(), [0; http::BUFFER_BYTES]);
    while crate::floor::answer(&mut stream, &mut requests, &mut buffer)? {}
    Ok(())
}
