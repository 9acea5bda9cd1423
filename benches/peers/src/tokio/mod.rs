//! tokio. Each runtime has only the drivers that its routine needs.

pub mod broadcast;
pub mod bursts;
pub mod select_socket;

use std::io;
use std::net::SocketAddr;

use harness::http::{self, Requests};
use harness::{Counter, Laps, Params, Resident, Sample, Stopwatch, Timeouts};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Builder;
use tokio::sync::{Mutex, Semaphore, mpsc};
use tokio::{task, time};

/// Runs `routine` as a task: the future given to `block_on` is slower to wake.
fn run<T: Send + 'static>(
    builder: &mut Builder,
    routine: impl Future<Output = T> + Send + 'static,
) -> T {
    let runtime = builder.build().unwrap();
    runtime.block_on(runtime.spawn(routine)).unwrap()
}

pub fn yielding(params: Params) -> Sample {
    run(&mut Builder::new_current_thread(), run_laps(params, task::yield_now))
}

pub fn yielding_beside_sleeper(params: Params) -> Sample {
    run(Builder::new_current_thread().enable_time(), async move {
        task::spawn(time::sleep(Resident::SLEEP));
        run_laps(params, task::yield_now).await
    })
}

pub fn lock(params: Params) -> Sample {
    let mutex: &Mutex<()> = Box::leak(Box::default());
    let lap = move || async move {
        let _held = mutex.lock().await;
        task::yield_now().await;
    };
    run(&mut Builder::new_current_thread(), run_laps(params, lap))
}

async fn run_laps<F: Future<Output = ()> + Send>(
    params: Params,
    lap: impl Fn() -> F + Copy + Send + 'static,
) -> Sample {
    let laps = Laps::leak(params);
    let runner = move || async move {
        let mut runner = laps.enter();
        while runner.again() {
            lap().await;
        }
    };
    for task in Vec::from_iter((0..params.size).map(|_| task::spawn(runner()))) {
        task.await.unwrap();
    }
    laps.sample()
}

pub fn spawn(params: Params) -> Sample {
    run(&mut Builder::new_current_thread(), async move {
        let stopwatch = Stopwatch::start();
        let mut sum = 0;
        for index in 0..params.operations {
            sum += task::spawn(async move { index }).await.unwrap();
        }
        stopwatch.stop(sum)
    })
}

pub fn channel(params: Params) -> Sample {
    run(&mut Builder::new_current_thread(), round_trips::<false>(params))
}

pub fn cross_channel(params: Params) -> Sample {
    run(Builder::new_multi_thread().worker_threads(2), round_trips::<false>(params))
}

pub fn jobs(params: Params) -> Sample {
    run(Builder::new_multi_thread().worker_threads(params.size as usize), async move {
        let stopwatch = Stopwatch::start();
        let spawn = |index| task::spawn(async move { harness::crunch(index) });
        let mut sum = 0;
        for job in Vec::from_iter((0..params.operations).map(spawn)) {
            sum += job.await.unwrap();
        }
        stopwatch.stop(sum)
    })
}

pub fn timeout(params: Params) -> Sample {
    run(Builder::new_current_thread().enable_time(), async move {
        let mut timeouts = Timeouts::default();
        start_sleepers(params.size, || timeouts.draw()).await;
        round_trips::<true>(params).await
    })
}

async fn round_trips<const TIMED: bool>(params: Params) -> Sample {
    let (request, mut requests) = mpsc::channel(1);
    let (reply, mut replies) = mpsc::channel(1);
    task::spawn(async move {
        let mut timeouts = Timeouts::default();
        while let Some(value) = receive::<TIMED>(&mut requests, &mut timeouts).await {
            reply.send(value).await.unwrap();
        }
    });
    let mut timeouts = Timeouts::default();
    let stopwatch = Stopwatch::start();
    let mut sum = 0;
    for index in 0..params.operations {
        request.send(index).await.unwrap();
        sum += receive::<TIMED>(&mut replies, &mut timeouts).await.unwrap();
    }
    stopwatch.stop(sum)
}

async fn receive<const TIMED: bool>(
    receiver: &mut mpsc::Receiver<u64>,
    timeouts: &mut Timeouts,
) -> Option<u64> {
    if TIMED {
        time::timeout(timeouts.draw(), receiver.recv()).await.unwrap()
    } else {
        receiver.recv().await
    }
}

async fn start_sleepers(count: u64, mut duration: impl FnMut() -> time::Duration) -> u64 {
    let asleep = Counter::leak();
    for _ in 0..count {
        let duration = duration();
        task::spawn(async move {
            asleep.add(1);
            time::sleep(duration).await;
        });
    }
    while asleep.get() < count {
        task::yield_now().await;
    }
    asleep.get()
}

/// Tasks are cheap, so the usual pool is a semaphore in front of `spawn`.
pub fn pool(params: Params) -> Sample {
    run(&mut Builder::new_current_thread(), async move {
        let sum = Counter::leak();
        let stopwatch = Stopwatch::start();
        let places: &Semaphore = Box::leak(Box::new(Semaphore::new(params.size as usize)));
        for index in 0..params.operations {
            let place = places.acquire().await.unwrap();
            task::spawn(async move {
                sum.add(index);
                drop(place);
            });
        }
        let _all = places.acquire_many(params.size as u32).await.unwrap();
        stopwatch.stop(sum.get())
    })
}

pub fn parked(params: Params) -> Sample {
    run(Builder::new_current_thread().enable_time(), async move {
        let resident = Resident::start();
        resident.stop(start_sleepers(params.size, || Resident::SLEEP).await)
    })
}

pub fn serve(address: SocketAddr) -> io::Result<()> {
    run(Builder::new_current_thread().enable_io(), async move {
        let listener = TcpListener::bind(address).await?;
        http::configure(&listener)?;
        http::announce(listener.local_addr()?);
        loop {
            task::spawn(converse(listener.accept().await?.0));
        }
    })
}

async fn converse(mut stream: TcpStream) -> io::Result<()> {
    let (mut requests, mut buffer) = (Requests::default(), [0; http::BUFFER_BYTES]);
    while let length @ 1.. = stream.read(&mut buffer).await? {
        for _ in 0..requests.completed_by(&buffer[..length]) {
            stream.write_all(http::RESPONSE).await?;
        }
    }
    Ok(())
}
