//! async-executor, with its sibling crates for channels, locks, timers and sockets.

pub mod bursts;

use std::io;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::time::Duration;

use async_channel::Receiver;
use async_executor::{LocalExecutor, StaticLocalExecutor};
use async_io::{Async, Timer};
use async_lock::Semaphore;
use futures_lite::{AsyncReadExt, AsyncWriteExt, future};
use harness::http::{self, Requests};
use harness::{Counter, Laps, Params, Resident, Sample, Stopwatch, Timeouts};

/// The leaked executor is the fastest: it keeps no list of its tasks.
type Executor = &'static StaticLocalExecutor;

fn run<F: Future + 'static>(routine: impl FnOnce(Executor) -> F) -> F::Output {
    let executor = LocalExecutor::new().leak();
    future::block_on(executor.run(executor.spawn(routine(executor))))
}

pub fn yielding<const SLEEPER: bool>(params: Params) -> Sample {
    let laps = Laps::leak(params);
    let runner = move || async move {
        let mut runner = laps.enter();
        while runner.again() {
            future::yield_now().await;
        }
    };
    run(|executor| async move {
        let _sleeper = SLEEPER.then(|| executor.spawn(Timer::after(Resident::SLEEP)));
        for task in Vec::from_iter((0..params.size).map(|_| executor.spawn(runner()))) {
            task.await;
        }
    });
    laps.sample()
}

pub fn spawn(params: Params) -> Sample {
    run(|executor| async move {
        let stopwatch = Stopwatch::start();
        let mut sum = 0;
        for index in 0..params.operations {
            sum += executor.spawn(async move { index }).await;
        }
        stopwatch.stop(sum)
    })
}

pub fn channel(params: Params) -> Sample {
    run(|executor| round_trips::<false>(executor, params))
}

pub fn timeout(params: Params) -> Sample {
    run(|executor| async move {
        let mut timeouts = Timeouts::default();
        start_sleepers(executor, params.size, || timeouts.draw()).await;
        round_trips::<true>(executor, params).await
    })
}

async fn round_trips<const TIMED: bool>(executor: Executor, params: Params) -> Sample {
    let (request, requests) = async_channel::bounded(1);
    let (reply, replies) = async_channel::bounded(1);
    let _echo = executor.spawn(async move {
        let mut timeouts = Timeouts::default();
        while let Some(value) = receive::<TIMED>(&requests, &mut timeouts).await {
            reply.send(value).await.unwrap();
        }
    });
    let mut timeouts = Timeouts::default();
    let stopwatch = Stopwatch::start();
    let mut sum = 0;
    for index in 0..params.operations {
        request.send(index).await.unwrap();
        sum += receive::<TIMED>(&replies, &mut timeouts).await.unwrap();
    }
    stopwatch.stop(sum)
}

async fn receive<const TIMED: bool>(from: &Receiver<u64>, timeouts: &mut Timeouts) -> Option<u64> {
    if !TIMED {
        return from.recv().await.ok();
    }
    let expiry = async {
        Timer::after(timeouts.draw()).await;
        panic!("a receive timed out")
    };
    future::or(from.recv(), expiry).await.ok()
}

async fn start_sleepers(executor: Executor, count: u64, mut draw: impl FnMut() -> Duration) -> u64 {
    let asleep = Counter::leak();
    for _ in 0..count {
        let duration = draw();
        let sleeper = async move {
            asleep.add(1);
            Timer::after(duration).await;
        };
        executor.spawn(sleeper).detach();
    }
    while asleep.get() < count {
        future::yield_now().await;
    }
    asleep.get()
}

pub fn pool(params: Params) -> Sample {
    run(|executor| async move {
        let sum = Counter::leak();
        let stopwatch = Stopwatch::start();
        let places: &Semaphore = Box::leak(Box::new(Semaphore::new(params.size as usize)));
        for index in 0..params.operations {
            let place = places.acquire().await;
            let job = async move {
                sum.add(index);
                drop(place);
            };
            executor.spawn(job).detach();
        }
        for _ in 0..params.size {
            places.acquire().await.forget();
        }
        stopwatch.stop(sum.get())
    })
}

pub fn parked(params: Params) -> Sample {
    run(|executor| async move {
        // Starts the reactor, which is no part of a task's cost.
        Timer::after(Duration::from_millis(1)).await;
        let resident = Resident::start();
        resident.stop(start_sleepers(executor, params.size, || Resident::SLEEP).await)
    })
}

pub fn serve(address: SocketAddr) -> io::Result<()> {
    let executor = LocalExecutor::new().leak();
    // This `block_on` polls the sockets itself, where the other would leave that to a thread.
    async_io::block_on(executor.run(async {
        let listener = Async::<TcpListener>::bind(address)?;
        http::configure(&listener)?;
        http::announce(listener.get_ref().local_addr()?);
        loop {
            executor.spawn(converse(listener.accept().await?.0)).detach();
        }
    }))
}

async fn converse(mut stream: Async<TcpStream>) -> io::Result<()> {
    let (mut requests, mut buffer) = (Requests::default(), [0; http::BUFFER_BYTES]);
    while let length @ 1.. = stream.read(&mut buffer).await? {
        for _ in 0..requests.completed_by(&buffer[..length]) {
            stream.write_all(http::RESPONSE).await?;
        }
    }
    Ok(())
}
