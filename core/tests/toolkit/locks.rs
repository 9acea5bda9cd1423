//! Locks, and the other ways to wait in `sync`.

use std::rc::Rc;
use std::time::Duration;

use cokern::sync::{Barrier, Condvar, Interval, Mutex, RwLock, Semaphore, WaitGroup};
use cokern::{Error, Failure, Instant, Kernel};
use cokern_mock::Mock;

use crate::support::{Log, at, ms, run, settle};

#[test]
fn a_mutex_goes_round_in_order_of_arrival() {
    run(|cx| {
        let mutex = Mutex::new(Vec::new());
        cx.scope(|scope| {
            for id in 0..3 {
                let mutex = &mutex;
                let greedy = move |cx: &_| {
                    for _ in 0..2 {
                        let mut order = mutex.lock(cx).unwrap();
                        settle(cx);
                        order.push(id);
                    }
                };
                scope.spawn(greedy).unwrap().detach();
            }
        });
        assert_eq!(mutex.into_inner(), [0, 1, 2, 0, 1, 2]);
    });
}

#[test]
fn try_lock_cannot_overtake_a_waiter() {
    run(|cx| {
        let mutex = Mutex::new(());
        cx.scope(|scope| {
            let guard = mutex.try_lock().unwrap();
            scope.spawn(|cx| drop(mutex.lock(cx))).unwrap().detach();
            settle(cx);
            drop(guard);
            assert_eq!(mutex.try_lock().unwrap_err(), Error::WouldBlock);
        });
        assert!(mutex.try_lock().is_ok());
    });
}

#[test]
fn a_panic_unlocks() {
    run(|cx| {
        let mutex = Rc::new(Mutex::new(1));
        let shared = mutex.clone();
        let task = cx.spawn(move |cx| assert_eq!(*shared.lock(cx).unwrap(), 0)).unwrap();
        assert!(matches!(task.join(cx), Err(Failure::Panicked(_))));
        assert_eq!(*mutex.lock(cx).unwrap(), 1);
    });
}

#[test]
fn a_forgotten_guard_keeps_the_lock() {
    run(|cx| {
        let mut mutex = Mutex::new(1);
        std::mem::forget(mutex.lock(cx));
        assert_eq!(cx.timeout(ms(1), || mutex.lock(cx)).unwrap_err(), Error::TimedOut);
        assert_eq!(*mutex.get_mut(), 1);
    });
}

#[test]
fn a_deadlock_names_each_holder_and_place() {
    let mut kernel = Kernel::new(Mock::new());
    let locks = Rc::new((Mutex::new(()), RwLock::new(())));
    let others = locks.clone();
    let line = line!();
    let left = kernel.task().name("left").spawn(move |cx| {
        let _first = locks.0.lock(cx)?;
        cx.yield_now()?;
        locks.1.read(cx).map(drop)
    });
    let right = kernel.task().name("right").spawn(move |cx| {
        let _first = others.1.write(cx)?;
        others.0.lock(cx).map(drop)
    });
    let report = kernel.run().unwrap_err().to_string();
    for (wait, offset) in [
        ("task 1 'left': waits in RwLock::read for task 2 'right'", 4),
        ("task 2 'right': waits in Mutex::lock for task 1 'left'", 8),
    ] {
        assert!(report.contains(&format!("{wait}, at {}:{}", file!(), line + offset)), "{report}");
    }
    drop(kernel);
    assert_eq!(left.unwrap().try_join().unwrap().unwrap(), Err(Error::Cancelled));
    assert!(right.unwrap().is_finished());
}

#[test]
fn readers_share_and_neither_side_starves() {
    run(|cx| {
        let (lock, log) = (&RwLock::new(()), &Log::new());
        cx.scope(|scope| {
            for kind in "rrwrrw".chars() {
                let user = move |cx: &_| {
                    let _read = (kind == 'r').then(|| lock.read(cx).unwrap());
                    let _write = (kind == 'w').then(|| lock.write(cx).unwrap());
                    log.push(cokern::Cx::now(cx));
                    cx.sleep(ms(1)).unwrap();
                };
                scope.spawn(user).unwrap().detach();
            }
            settle(cx);
            assert!(lock.try_read().is_err() && lock.try_write().is_err());
        });
        assert_eq!(log.take(), [0, 0, 1, 2, 2, 3].map(at));
    });
}

#[test]
fn a_writer_that_gives_up_lets_the_readers_behind_it_in() {
    run(|cx| {
        let lock = RwLock::new(());
        let _reading = lock.read(cx).unwrap();
        cx.scope(|scope| {
            scope.spawn(|cx| cx.timeout(ms(5), || lock.write(cx)).unwrap_err()).unwrap().detach();
            let reader = scope.spawn(|cx| lock.read(cx).map(|_| cx.now())).unwrap();
            assert_eq!(reader.join(cx).unwrap(), Ok(at(5)));
        });
    });
}

#[test]
fn a_large_request_holds_up_smaller_ones() {
    run(|cx| {
        let (semaphore, log) = (&Semaphore::new(1), &Log::new());
        cx.scope(|scope| {
            for count in [3, 1] {
                let take = move |cx: &_| {
                    semaphore.acquire_many(cx, count).unwrap().forget();
                    log.push(count);
                };
                scope.spawn(take).unwrap().detach();
            }
            settle(cx);
            assert!(semaphore.try_acquire().is_err() && semaphore.try_acquire_many(0).is_ok());
            semaphore.add_permits(4);
        });
        assert_eq!((log.take(), semaphore.available_permits()), (vec![3, 1], 1));
        semaphore.add_permits(usize::MAX);
        assert_eq!(semaphore.available_permits(), usize::MAX);
    });
}

#[test]
fn a_condvar_notifies_in_order_of_arrival() {
    run(|cx| {
        let (mutex, condvar) = (&Mutex::new(Vec::new()), &Condvar::new());
        cx.scope(|scope| {
            for id in 0..4 {
                let waiter =
                    move |cx: &_| condvar.wait(cx, mutex.lock(cx).unwrap()).unwrap().push(id);
                scope.spawn(waiter).unwrap().detach();
            }
            settle(cx);
            condvar.notify_one();
            settle(cx);
            assert_eq!(*mutex.lock(cx).unwrap(), [0]);
            condvar.notify_all();
        });
        assert_eq!(*mutex.lock(cx).unwrap(), [0, 1, 2, 3]);
    });
}

#[test]
fn a_condvar_locks_again_even_after_its_timeout() {
    run(|cx| {
        let (mutex, condvar) = (Mutex::new(0), Condvar::new());
        cx.scope(|scope| {
            let guard = mutex.lock(cx).unwrap();
            let holder = |cx: &cokern::Cx| {
                let mut value = mutex.lock(cx).unwrap();
                cx.sleep(ms(9)).unwrap();
                *value = 7;
            };
            scope.spawn(holder).unwrap().detach();
            let late = cx.timeout(ms(1), || condvar.wait_while(cx, guard, |_| true)).unwrap_err();
            assert_eq!((late.error, *late.value, cx.now()), (Error::TimedOut, 7, at(9)));
        });
    });
}

#[test]
fn a_wait_group_releases_at_zero_even_if_it_rises_again() {
    run(|cx| {
        let group = WaitGroup::new();
        group.wait(cx).unwrap();
        group.add(2);
        cx.scope(|scope| {
            let waiter = scope.spawn(|cx| group.wait(cx)).unwrap();
            group.done();
            settle(cx);
            assert!(!waiter.is_finished());
            group.done();
            group.add(1);
            assert_eq!(waiter.join(cx).unwrap(), Ok(()));
        });
    });
}

#[test]
fn a_wait_group_counts_a_guarded_task_that_is_cancelled() {
    run(|cx| {
        let group = Rc::new(WaitGroup::new());
        let shared = Rc::clone(&group);
        group.add(1);
        let worker = cx.spawn(move |cx| {
            let _done = shared.done_on_drop();
            cx.sleep(Duration::MAX)
        });
        assert_eq!(cx.timeout(ms(1), || group.wait(cx)), Err(Error::TimedOut));
        worker.unwrap().cancel();
        assert_eq!(group.wait(cx), Ok(()));
    });
}

#[test]
#[should_panic = "done without an add"]
fn a_wait_group_cannot_go_below_zero() {
    WaitGroup::new().done();
}

#[test]
fn a_barrier_has_one_leader_a_round_and_forgets_who_gave_up() {
    run(|cx| {
        let (barrier, log) = (&Barrier::new(3), &Log::new());
        assert_eq!(cx.timeout(ms(1), || barrier.wait(cx)), Err(Error::TimedOut));
        cx.scope(|scope| {
            for delay in 1..=3 {
                let party = move |cx: &cokern::Cx| {
                    for _ in 0..2 {
                        cx.sleep(ms(delay)).unwrap();
                        let leader = barrier.wait(cx).unwrap().is_leader();
                        log.push((cx.now(), leader));
                    }
                };
                scope.spawn(party).unwrap().detach();
            }
        });
        let round = |time| [true, false, false].map(|leader| (at(time), leader));
        assert_eq!(log.take(), [round(4), round(7)].concat());
        assert!(Barrier::new(0).wait(cx).unwrap().is_leader());
    });
}

#[test]
fn an_interval_keeps_its_phase_and_skips_missed_ticks() {
    run(|cx| {
        let mut interval = Interval::new(at(10), ms(10)).unwrap();
        let ticks = [3, 3, 35, 3, 0].map(|work| {
            let tick = (interval.tick(cx).unwrap(), cx.now());
            cx.sleep(ms(work)).unwrap();
            tick
        });
        let expected = [(10, 10), (20, 20), (30, 30), (40, 65), (70, 70)];
        assert_eq!(ticks, expected.map(|(due, now)| (at(due), at(now))));
        assert_eq!(cx.timeout(ms(1), || interval.tick(cx)), Err(Error::TimedOut));
        assert_eq!(interval.tick(cx), Ok(at(80)));

        assert_eq!(Interval::new(at(0), Duration::ZERO).unwrap_err(), Error::InvalidInput);
        let mut once = Interval::new(at(1), Duration::MAX).unwrap();
        once.tick(cx).unwrap();
        assert_eq!(once.deadline(), Instant::NEVER);
    });
}
