//! Futures in both directions, with the real tokio and `futures`.

use std::cell::Cell;
use std::rc::Rc;
use std::thread;
use std::time::{Duration, Instant};

use cokern::future::from_fn;
use cokern::{Cx, Error, Failure};
use futures_channel::{mpsc, oneshot};
use futures_util::{SinkExt, StreamExt};
use tokio::time::sleep;

const SOON: Duration = Duration::from_millis(20);
const AN_HOUR: Duration = Duration::from_secs(3600);

#[test]
fn a_task_talks_to_a_tokio_thread_over_both_kinds_of_channel() {
    let (requests, mut inbox) = tokio::sync::mpsc::channel::<u32>(1);
    let (mut outbox, mut replies) = mpsc::channel(0);
    let doubler = thread::spawn(|| {
        tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async move {
            while let Some(number) = inbox.recv().await {
                outbox.send(2 * number).await.unwrap();
            }
        });
    });
    let conversation = move |cx: &Cx| {
        for number in 0..1000 {
            cx.block_on(requests.send(number)).unwrap().unwrap();
            assert_eq!(cx.block_on(replies.next()), Ok(Some(2 * number)));
        }
    };
    cokern_polling::run(conversation).unwrap();
    doubler.join().unwrap();
}

#[test]
fn a_future_outlasts_a_timeout_and_other_tasks_run_meanwhile() {
    let body = |cx: &Cx| {
        let (sender, mut receiver) = oneshot::channel();
        assert_eq!(cx.timeout(SOON, || cx.block_on(&mut receiver)), Err(Error::TimedOut));
        cx.spawn(|cx| cx.sleep(SOON).map(|()| sender.send(7))).unwrap().detach();
        cx.block_on(receiver)
    };
    assert_eq!(cokern_polling::run(body).unwrap(), Ok(Ok(7)));
}

#[tokio::test]
async fn a_blocking_function_shares_tokios_thread() {
    let (sender, receiver) = oneshot::channel();
    let start = Instant::now();
    let blocking = from_fn(sleep, |cx| {
        // It never gives way by itself, and tokio still gets its turn.
        let busy = cx.spawn(|cx| while cx.yield_now().is_ok() {}).unwrap();
        let number: u8 = cx.block_on(receiver).unwrap().unwrap();
        busy.cancel();
        cx.sleep(SOON).unwrap();
        cx.block_on(sleep(SOON)).map(|()| (number, thread::current().id()))
    });
    let (result, _) = tokio::join!(blocking, async {
        sleep(SOON).await;
        sender.send(5)
    });
    assert_eq!(result.unwrap(), Ok((5, thread::current().id())));
    assert!(start.elapsed() >= 3 * SOON);
}

#[tokio::test(start_paused = true)]
async fn a_blocking_function_follows_a_paused_clock() {
    let slept = from_fn(sleep, |cx| cx.sleep(AN_HOUR).map(|()| cx.now())).await;
    assert!(slept.unwrap().unwrap() >= cokern::Instant::ZERO + AN_HOUR);
}

#[tokio::test]
async fn a_panic_is_the_futures_error() {
    let result: Result<(), _> = from_fn(sleep, |_| panic!("inside")).await;
    assert!(matches!(result, Err(Failure::Panicked(panic)) if panic.message() == "inside"));
}

#[tokio::test]
async fn dropping_the_future_cancels_the_function_and_lets_it_clean_up() {
    let seen = Rc::new(Cell::new(None));
    let inner = Rc::clone(&seen);
    let endless = from_fn(sleep, move |cx| {
        inner.set(Some((cx.sleep(AN_HOUR), cx.shield(|| cx.sleep(SOON)))))
    });
    assert!(tokio::time::timeout(SOON, endless).await.is_err());
    assert_eq!(seen.get(), Some((Err(Error::Cancelled), Ok(()))));
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_whole_kernel_runs_inside_tokio_without_spinning() {
    use std::os::fd::AsFd;

    use cokern::Kernel;
    use cokern::net::TcpListener;
    use cokern_epoll::Epoll;
    use tokio::io::unix::AsyncFd;
    use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest};

    let mut kernel = Kernel::new(Epoll::new().unwrap());
    let listener = TcpListener::bind(kernel.cx(), "127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let server = kernel.spawn(move |cx| {
        let (stream, _) = listener.accept()?;
        let mut word = [0; 4];
        stream.read_exact(&mut word)?;
        cx.sleep(SOON)?;
        stream.write_all(&word.to_ascii_uppercase())
    });

    let descriptor = kernel.poller().as_fd().try_clone_to_owned().unwrap();
    #[allow(unsafe_code)]
    // SAFETY: an `OwnedFd` stays open, and the same.
    let descriptor =
        unsafe { AsyncFd::register_with_interest(descriptor, Interest::READABLE) }.unwrap();
    let driver = kernel.run_async(async |_| descriptor.readable().await.unwrap().clear_ready());
    let client = async {
        sleep(SOON).await;
        let mut stream = tokio::net::TcpStream::connect(address).await?;
        let mut reply = String::new();
        stream.write_all(b"ping").await?;
        stream.read_to_string(&mut reply).await.map(|_| reply)
    };
    let (driven, reply) = tokio::join!(driver, client);
    assert_eq!((driven, reply.unwrap().as_str()), (Ok(()), "PING"));
    assert_eq!(kernel.join(server.unwrap()).unwrap(), Ok(()));
    assert!(kernel.cx().counters().polls < 30);
}

#[tokio::test]
async fn a_busy_function_lets_tokio_look_at_its_timers_between_two_steps() {
    let (slices, done) = (Rc::new(Cell::new(0)), Rc::new(Cell::new(false)));
    let (counted, stop) = (Rc::clone(&slices), Rc::clone(&done));
    let busy = from_fn(sleep, move |cx| {
        while !stop.get() {
            thread::sleep(Duration::from_millis(6));
            counted.update(|count| count + 1);
            cx.yield_now().unwrap();
        }
    });
    let local = tokio::task::LocalSet::new();
    let busy = local.spawn_local(busy);
    local.run_until(async { sleep(Duration::from_millis(1)).await }).await;
    done.set(true);
    // A `LocalSet` polls its tasks 61 times between two looks.
    assert!(slices.get() < 10, "{} slices", slices.get());
    local.run_until(busy).await.unwrap().unwrap();
}

#[tokio::test]
async fn a_run_inside_tokio_can_use_its_channels_once_they_are_unconstrained() {
    let (sender, mut receiver) = tokio::sync::mpsc::unbounded_channel();
    (0..1_000).for_each(|number| sender.send(number).unwrap());
    drop(sender);
    let count = move |cx: &Cx| {
        std::iter::from_fn(|| cx.block_on(tokio::task::unconstrained(receiver.recv())).unwrap())
            .count()
    };
    assert_eq!(cokern_polling::run(count).unwrap(), 1_000);
}
