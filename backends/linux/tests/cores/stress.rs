//! Everything at once, with timeouts and cancellations that race with results. These also run under
//! ThreadSanitizer.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use cokern::{Cx, Error, Signal};
use cokern_linux::runtime::{JobHandle, Pool, Runtime};
use cokern_linux::sync::{Caller, Mutex, bounded};
use cokern_linux::unblock_scoped;

use crate::support::{LONG, join, runtime, this_thread};

const ROUNDS: u64 = 400;

/// A task or a thread that gives up on a call after a few microseconds.
#[derive(Clone, Copy)]
struct Hasty<'a>(Option<&'a Cx>);

impl Hasty<'_> {
    fn insist<T>(self, mut call: impl FnMut(Caller<'_>) -> Result<T, Error>) -> Result<T, Error> {
        let mut attempts =
            (0..).map(|n| Duration::from_micros(n * n % 5000)).map(|limit| match self.0 {
                Some(cx) => cx.timeout(limit, || call(cx.into())),
                None => call(Caller::thread_for(limit)),
            });
        attempts.find(|outcome| !matches!(outcome, Err(Error::TimedOut))).unwrap()
    }
}

/// Runs `work` in four tasks and two threads at once.
fn everywhere<T: Send + 'static>(
    runtime: &Runtime,
    work: impl Fn(Hasty<'_>) -> T + Clone + Send + 'static,
) -> impl FnOnce() -> Vec<T> {
    let jobs =
        [(); 4].map(|()| work.clone()).map(|work| runtime.spawn(move |cx| work(Hasty(Some(cx)))));
    let threads =
        [(); 2].map(|()| work.clone()).map(|work| thread::spawn(move || work(Hasty(None))));
    let jobs = jobs.into_iter().map(|job| join(job.unwrap()));
    || jobs.chain(threads.into_iter().map(|thread| thread.join().unwrap())).collect()
}

#[test]
fn every_message_arrives_exactly_once() {
    let runtime = runtime(3);
    for capacity in [0, 1, 8] {
        let (sender, receiver) = bounded(capacity);
        let sent = everywhere(&runtime, move |me| {
            (0..ROUNDS).try_for_each(|n| me.insist(|caller| Ok(sender.send(caller, Box::new(n))?)))
        });
        let received = everywhere(&runtime, move |me| {
            Vec::from_iter(std::iter::from_fn(|| me.insist(|caller| receiver.recv(caller)).ok()))
        });
        assert_eq!(sent(), [Ok(()); 6]);
        let mut received = received().concat();
        received.sort_unstable();
        assert!(received.into_iter().map(|n| *n).eq((0..ROUNDS).flat_map(|n| [n; 6])));
    }
}

#[test]
fn the_mutex_excludes_across_parks() {
    let (runtime, total) = (runtime(3), Arc::new(Mutex::new(0)));
    let shared = Arc::clone(&total);
    everywhere(&runtime, move |me| {
        for round in 0..ROUNDS {
            let mut total = me.insist(|caller| shared.lock(caller)).unwrap();
            let before = *total;
            match me.0.filter(|_| round % 16 == 0) {
                Some(cx) => unblock_scoped(cx, || *total = before + 1).unwrap(),
                None => *total = before + 1,
            }
        }
    })();
    assert_eq!(*total.try_lock().unwrap(), 6 * ROUNDS);
}

#[test]
fn pooled_jobs_are_stolen_cancelled_and_joined() {
    let runtime = runtime(3);
    let pool = Pool::new(&runtime, 4);
    everywhere(&runtime, move |me| {
        for round in 0..ROUNDS {
            let signal = Arc::new(Signal::new());
            let job: JobHandle<_> = (me.insist(|caller| {
                let signal = Arc::clone(&signal);
                Ok(pool.submit(caller, move |cx: &Cx| (Box::new(round), signal.wait(cx)))?)
            }))
            .unwrap();
            let expected = if round % 2 == 0 { Err(Error::Cancelled) } else { Ok(()) };
            if expected.is_ok() {
                signal.raise()
            } else {
                job.cancel()
            }
            me.insist(|caller| job.wait(caller)).unwrap();
            assert_eq!(job.join(this_thread()).unwrap(), (Box::new(round), expected));
        }
    })();
    runtime.shutdown(LONG).unwrap();
}

#[test]
fn a_shutdown_that_races_with_spawns_leaves_no_joiner_waiting() {
    for _ in 0..20 {
        let runtime = runtime(2);
        let (handle, (started, has_started)) = (runtime.clone(), bounded(1));
        let spawner = thread::spawn(move || {
            let spawn = || handle.spawn(|cx| cx.sleep(Duration::MAX)).ok();
            Vec::from_iter(std::iter::from_fn(spawn).take(50).inspect(|_| _ = started.try_send(())))
        });
        has_started.recv(this_thread()).unwrap();
        runtime.shutdown(LONG).unwrap();
        assert!(spawner.join().unwrap().iter().all(JobHandle::is_finished));
    }
}
