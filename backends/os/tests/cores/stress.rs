//! Everything at once, with timeouts and cancellations that race with results. These also run under
//! ThreadSanitizer.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Duration;

use cokern::{Cx, Error, Signal, channel, select};
use cokern_os::runtime::{JobHandle, Pool, Runtime};
use cokern_os::sync::Semaphore;
use cokern_os::sync::{Caller, Mutex, WaitGroup, bounded, broadcast, watch};
use cokern_os::unblock_scoped;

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

/// Each core offers on one channel and asks on the other, in one select that also has a channel of
/// its own thread. So claims from other threads race with each other, and with local ones.
#[test]
fn selects_that_meet_each_other_pass_every_message_exactly_once() {
    const EACH: u64 = 5 * ROUNDS;
    let runtime = runtime(3);
    for capacity in [0, 0, 1, usize::MAX] {
        let (channels, (finish, finished)) =
            ([(); 2].map(|()| bounded(capacity)), bounded::<()>(0));
        let sending = Arc::new(WaitGroup::new());
        let jobs = [0, 1, 2, 3].map(|me| {
            let (sender, receiver) = (channels[me % 2].0.clone(), channels[1 - me % 2].1.clone());
            let (finished, mut unsent) = (finished.clone(), Some(sending.add_owned()));
            let work = move |cx: &Cx| -> Result<_, Error> {
                let (near_sender, near) = channel::bounded(me % 2);
                let echo = cx.spawn(move |cx| {
                    let next = || near.recv(cx).ok().inspect(|_| cx.yield_now().unwrap());
                    Vec::from_iter(std::iter::from_fn(next))
                })?;
                let (mut messages, mut offer, mut got) =
                    ((0..EACH).map(Box::new), None, Vec::new());
                let (mut near_offer, mut near_sent) = (Some(0), 0);
                for round in 0.. {
                    offer = offer.or_else(|| messages.next());
                    unsent = unsent.filter(|_| offer.is_some());
                    select! { cx;
                        sent = send(&sender, &mut offer) => sent?,
                        message = recv(&receiver) => got.push(*message?),
                        sent = send(&near_sender, &mut near_offer), if round % 2 == 0 => {
                            sent?;
                            near_sent += 1;
                            near_offer = Some(near_sent);
                        }
                        _ = recv(&finished) => break,
                        () = deadline(cx.now() + Duration::from_micros(20)), if round % 7 == 0 => {}
                    }?;
                }
                drop(near_sender);
                assert!(echo.join(cx).unwrap().into_iter().eq(0..near_sent));
                got.extend(std::iter::from_fn(|| receiver.try_recv().ok().map(|n| *n)));
                Ok(got)
            };
            runtime.job().core(me % 3).spawn(work).unwrap()
        });
        sending.wait(this_thread()).unwrap();
        finish.close();
        let mut received = jobs.map(|job| join(job).unwrap()).concat();
        received.sort_unstable();
        assert!(received.into_iter().eq((0..EACH).flat_map(|n| [n; 4])));
    }
}

/// The sender waits for every receiver each time, so one lost wake would stop it. Half of the
/// receivers keep timing out, and so keep passing the lead on to those that never do.
#[test]
fn no_receiver_of_a_broadcast_or_a_watch_misses_a_wake() {
    let runtime = runtime(2);
    let (room, latest) = (broadcast::Sender::new(1), watch::Sender::new(0));
    let unread = Arc::new(WaitGroup::new());
    let jobs = Vec::from_iter((0..12).map(|me| {
        let (messages, values, unread) =
            (room.subscribe(), latest.subscribe(), Arc::clone(&unread));
        let work = move |cx: &Cx| -> Result<(), Error> {
            for round in 1..=ROUNDS {
                let message = match me / 2 % 3 {
                    0 => Hasty(Some(cx)).insist(|caller| messages.recv(caller)),
                    1 => messages.recv(cx),
                    _ => select! { cx; message = recv(&messages) => message }?,
                };
                match me / 2 % 3 {
                    0 => Hasty(Some(cx)).insist(|caller| values.changed(caller))?,
                    1 => drop(values.wait_for(cx, |&value| value == round)?),
                    _ => select! { cx; changed = changed(&values) => changed? }?,
                }
                assert_eq!((message, *values.borrow()), (Ok(round), round));
                unread.done();
            }
            Ok(())
        };
        runtime.job().core(me % 2).spawn(work).unwrap()
    }));
    for round in 1..=ROUNDS {
        unread.add(jobs.len());
        thread::sleep(Duration::from_micros(round * round % 200));
        room.send(round).unwrap();
        latest.send(round).unwrap();
        unread.wait(this_thread()).unwrap();
    }
    jobs.into_iter().for_each(|job| join(job).unwrap());
}

#[test]
fn a_broadcasts_receivers_account_for_every_message() {
    let (runtime, room) = (runtime(3), broadcast::Sender::<Box<u64>>::new(4));
    let receivers = Arc::new(std::sync::Mutex::new(Vec::from([(); 6].map(|()| room.subscribe()))));
    let counted = everywhere(&runtime, move |me| {
        let (receiver, mut expected) = (receivers.lock().unwrap().pop().unwrap(), 0);
        loop {
            match me.insist(|caller| receiver.recv(caller)) {
                Ok(message) => {
                    assert_eq!(message, Box::new(std::mem::replace(&mut expected, *message + 1)))
                }
                Err(Error::Lagged(missed)) => expected += u64::from(missed),
                Err(error) => return (expected, error),
            }
        }
    });
    for n in 0..20 * ROUNDS {
        room.send(Box::new(n)).unwrap();
        if n % 16 == 0 {
            thread::yield_now();
        }
    }
    drop(room);
    assert_eq!(counted(), [(20 * ROUNDS, Error::Closed); 6]);
}

#[test]
fn the_semaphore_never_grants_too_many_and_loses_none() {
    static SEMAPHORE: Semaphore = Semaphore::new(3);
    static HELD: AtomicUsize = AtomicUsize::new(0);
    everywhere(&runtime(3), |me| {
        for round in 0..ROUNDS as usize {
            let count = 1 + round % 3;
            let _permit = me.insist(|caller| match me.0 {
                Some(cx) if count == 1 => select! { cx; permit = acquire(&SEMAPHORE) => permit }?,
                _ => SEMAPHORE.acquire_many(caller, count),
            });
            assert!(HELD.fetch_add(count, Ordering::Relaxed) + count <= 3);
            thread::yield_now();
            HELD.fetch_sub(count, Ordering::Relaxed);
        }
    })();
    assert_eq!(SEMAPHORE.available_permits(), 3);
}
