use std::future::{pending, poll_fn};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::Poll;
use std::thread;

use cokern::{Budget, Cx, Error, Kernel, Signal};
use cokern_mock::Mock;

use crate::support::{Log, at, ms, run};

#[test]
fn a_waker_outlives_its_task_and_then_its_kernel() {
    let mut kernel = Kernel::new(Mock::new());
    let task = kernel.spawn(|cx| cx.waker().unwrap()).unwrap();
    let waker = kernel.join(task).unwrap();

    // It would have had the same control block.
    let next = kernel.spawn(Cx::park).unwrap();
    for _ in 0..3 {
        waker.wake_by_ref();
        kernel.step(Budget::default()).unwrap();
    }
    assert!(!next.is_finished());

    waker.wake_by_ref();
    drop((kernel, next));
    thread::spawn(move || [waker.clone(), waker].map(|waker| waker.wake())).join().unwrap();
}

#[test]
fn a_stray_wake_disturbs_no_wait() {
    run(|cx| {
        cx.waker().unwrap().wake();
        cx.sleep(ms(5)).unwrap();
        assert_eq!(cx.now(), at(5));
        // It is remembered, once.
        assert_eq!(cx.park(), Ok(()));
        assert_eq!(cx.timeout(ms(1), || cx.park()), Err(Error::TimedOut));
    });
}

#[test]
fn a_signal_latches_merges_and_serves_waiters_in_order() {
    run(|cx| {
        let (signal, log) = (Signal::new(), Log::new());
        (0..2).for_each(|_| signal.raise());
        assert_eq!(signal.wait(cx), Ok(()));
        assert_eq!(cx.timeout(ms(1), || signal.wait(cx)), Err(Error::TimedOut));

        let (signal, log) = (&signal, &log);
        cx.scope(|scope| {
            let spawn =
                |index| scope.spawn(move |cx| signal.wait(cx).map(|()| log.push(index))).unwrap();
            let waiters = [0, 1, 2, 3].map(spawn);
            cx.yield_now().unwrap();
            waiters[1].cancel();
            cx.yield_now().unwrap();
            (0..3).for_each(|_| signal.raise());
            // The raise that it has been given is not lost.
            waiters[3].cancel();
        });
        let mut woken = log.take();
        woken.retain(|&index| index != 3);
        assert_eq!((woken, signal.take()), (vec![0, 2], false));
    });
}

#[test]
fn signals_carry_a_conversation_between_kernels_on_two_threads() {
    const ROUNDS: usize = 2000;
    let shared = Arc::new(([Signal::new(), Signal::new()], AtomicUsize::new(0)));
    shared.0[0].raise();
    let sides = [0, 1].map(|side| {
        let shared = Arc::clone(&shared);
        let talk = move |cx: &Cx| {
            for round in 0..ROUNDS {
                shared.0[side].wait(cx).unwrap();
                assert_eq!(shared.1.fetch_add(1, Ordering::Relaxed), 2 * round + side);
                shared.0[1 - side].raise();
            }
        };
        thread::spawn(|| run(talk))
    });
    sides.into_iter().for_each(|side| side.join().unwrap());
}

#[test]
fn block_on_parks_only_its_task_and_honours_timeouts() {
    run(|cx| {
        let ticker = cx.spawn(|cx| cx.sleep(ms(1))).unwrap();
        assert_eq!(cx.timeout(ms(2), || cx.block_on(pending::<()>())), Err(Error::TimedOut));
        assert!(ticker.is_finished());
    });
}

/// Wakes itself and then calls `block`, on each of its first two polls.
fn blocks_while_polled(cx: &Cx, block: impl Fn() -> Result<(), Error>) -> impl Future<Output = ()> {
    let mut polls = 0;
    poll_fn(move |context| {
        polls += 1;
        if polls == 3 {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        block().unwrap();
        if polls == 2 {
            cx.block_on(async {}).unwrap();
        }
        Poll::Pending
    })
}

#[test]
fn a_future_that_blocks_while_it_is_polled_keeps_its_wake() {
    run(|cx| {
        let future = blocks_while_polled(cx, || cx.sleep(ms(1)));
        assert_eq!(cx.timeout(ms(10), || cx.block_on(future)), Ok(()));
    });
}

#[test]
fn a_future_that_parks_while_it_is_polled_keeps_its_wake() {
    run(|cx| {
        let future = blocks_while_polled(cx, || cx.park());
        assert_eq!(cx.timeout(ms(10), || cx.block_on(future)), Ok(()));
        assert_eq!(cx.now(), at(0));
    });
}

#[test]
fn a_wake_that_a_park_took_before_a_future_began_does_not_come_back() {
    run(|cx| {
        cx.waker().unwrap().wake();
        cx.park().unwrap();
        cx.block_on(async {}).unwrap();
        assert_eq!(cx.timeout(ms(1), || cx.park()), Err(Error::TimedOut));
    });
}

#[test]
fn a_wake_that_is_on_its_way_is_no_deadlock() {
    let (mut kernel, wakers) = (Kernel::new(Mock::new()), Log::new());
    let own = wakers.clone();
    let waiter = kernel.spawn(move |cx| {
        own.push(cx.waker()?);
        let mut checks = [None, Some(())].into_iter();
        cx.park_until(&cokern::kernel::Wait::new("wait"), || checks.next()?)
    });
    assert!(kernel.step(Budget::default()).unwrap().is_deadlocked());
    wakers.take().into_iter().for_each(std::task::Waker::wake);
    assert_eq!(kernel.join(waiter.unwrap()).unwrap(), Ok(()));
}

#[test]
fn a_futures_result_beats_a_simultaneous_cancellation() {
    static DONE: AtomicUsize = AtomicUsize::new(0);
    run(|cx| {
        let wakers = Log::new();
        let own = wakers.clone();
        let future = poll_fn(move |context| {
            own.push(context.waker().clone());
            if DONE.load(Ordering::Relaxed) == 1 { Poll::Ready(7) } else { Poll::Pending }
        });
        let task = cx.spawn(|cx| (cx.block_on(future), cx.yield_now())).unwrap();
        cx.sleep(ms(1)).unwrap();
        DONE.store(1, Ordering::Relaxed);
        wakers.take().into_iter().for_each(std::task::Waker::wake);
        task.cancel();
        assert_eq!(task.join(cx).unwrap(), (Ok(7), Err(Error::Cancelled)));
    });
}

#[test]
fn a_future_that_blocks_on_a_ready_one_does_not_spin() {
    run(|cx| {
        let mut polls = 0;
        let future = poll_fn(|_| {
            polls += 1;
            let _ = cx.block_on(async {});
            if polls < 10 { Poll::Pending } else { Poll::Ready(()) }
        });
        assert_eq!(cx.timeout(ms(1), || cx.block_on(future)), Err(Error::TimedOut));
    });
}

#[test]
fn a_future_wakes_the_task_that_its_coroutine_has_moved_to() {
    run(|cx| {
        let own = cx.clone();
        let moving = cokern::Coroutine::new(move |yielder, ()| {
            let mut polls = 0;
            own.block_on(poll_fn(|context| {
                polls += 1;
                match polls {
                    1 => yielder.suspend(()),
                    3 => return Poll::Ready(()),
                    _ => {}
                }
                context.waker().wake_by_ref();
                Poll::Pending
            }))
        });
        let mut moving = moving.unwrap();
        cx.resume(&mut moving, ()).unwrap();
        let other = cx.spawn(move |cx| cx.timeout(ms(1), || cx.resume(&mut moving, ()))).unwrap();
        assert_eq!(other.join(cx).unwrap().unwrap(), cokern::Resumed::Returned(Ok(())));
        assert_eq!(cx.now(), at(0));
    });
}

#[test]
fn raises_from_two_threads_at_once_each_end_a_wait() {
    const EACH: usize = 500;
    for _ in 0..20 {
        let (mut kernel, signal) = (Kernel::new(Mock::new()), Arc::new(Signal::new()));
        for _ in 0..2 * EACH {
            let signal = Arc::clone(&signal);
            kernel.task().stack_size(32 << 10).spawn(move |cx| signal.wait(cx)).unwrap().detach();
        }
        while kernel.step(Budget::default()).unwrap().has_ready() {}
        let arrived = AtomicUsize::new(0);
        let raiser = || {
            arrived.fetch_add(1, Ordering::Relaxed);
            while arrived.load(Ordering::Relaxed) < 2 {
                std::hint::spin_loop();
            }
            (0..EACH).for_each(|_| signal.raise());
        };
        thread::scope(|scope| drop([scope.spawn(raiser), scope.spawn(raiser)]));
        while kernel.step(Budget::default()).unwrap().has_ready() {}
        assert_eq!(kernel.cx().counters().live, 0);
    }
}

#[test]
fn a_park_inside_a_future_sees_a_wake_from_before_block_on() {
    run(|cx| {
        cx.waker().unwrap().wake();
        cx.sleep(ms(1)).unwrap();
        assert_eq!(cx.block_on(async { cx.timeout(ms(10), || cx.park()) }), Ok(Ok(())));
    });
}

#[test]
fn a_park_ends_with_its_last_waker_though_a_listing_holds_the_task() {
    let mut kernel = Kernel::new(Mock::new());
    let (sender, receiver) = cokern::channel::oneshot();
    let parked = kernel.spawn(move |cx| {
        sender.send(cx.waker()?)?;
        cx.park()
    });
    let parked = parked.unwrap();
    kernel.step(Budget::default()).unwrap();

    let mut listing = kernel.cx().tasks();
    assert_eq!(listing.next().unwrap().id, parked.id());
    drop(receiver);
    drop(listing);

    kernel.step(Budget::default()).unwrap();
    assert_eq!(parked.try_join().expect("nothing else will wake it").unwrap(), Ok(()));
}
