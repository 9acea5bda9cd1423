use std::cell::{Cell, RefCell};
use std::rc::Rc;

use cokern::inspect::TaskId;
use cokern::kernel::{Call, Policy, Priority, Wait, WaitQueue};
use cokern::poller::{Interest, Source};
use cokern::{Cx, Error, Failure, Kernel};
use cokern_mock::Mock;

use crate::support::{Log, at, ms, run, run_with};

#[test]
fn tasks_take_turns_in_order_of_arrival() {
    // Long enough for the loop and the prefetcher to take part.
    let (tasks, rounds) = (100, 20);
    let (mut kernel, log) = (Kernel::new(Mock::new()), Log::new());
    for task in 0..tasks {
        let log = log.clone();
        let body =
            move |cx: &Cx| (0..rounds).try_for_each(|_| cx.yield_now().map(|()| log.push(task)));
        kernel.spawn(body).unwrap().detach();
    }
    kernel.run().unwrap();
    assert!(log.take().into_iter().eq((0..rounds).flat_map(|_| 0..tasks)));
}

#[test]
fn results_are_dropped_exactly_once() {
    let token = Rc::new(());
    let held = Rc::clone(&token);
    run(move |cx| {
        let spawn = || {
            cx.spawn({
                let held = Rc::clone(&held);
                move |_| held
            })
            .unwrap()
        };
        drop(spawn());
        let (dropped_late, joined) = (spawn(), spawn());
        let kept = joined.join(cx).unwrap();
        assert_eq!(Rc::strong_count(&kept), 4);
        drop(dropped_late);
        assert_eq!(Rc::strong_count(&kept), 3);
    });
    assert_eq!(Rc::strong_count(&token), 1);
}

#[test]
fn several_tasks_can_wait_for_one() {
    run(|cx| {
        let slow = cx.spawn(|cx| cx.sleep(ms(5))).unwrap();
        let slow = slow.try_join().unwrap_err();
        cx.scope(|scope| {
            scope
                .spawn(|cx| assert_eq!(cx.timeout(ms(1), || slow.wait(cx)), Err(Error::TimedOut)))
                .unwrap()
                .detach();
            for _ in 0..3 {
                scope
                    .spawn(|cx| assert_eq!((slow.wait(cx), cx.now()), (Ok(()), at(5))))
                    .unwrap()
                    .detach();
            }
        });
        assert_eq!(slow.try_join().unwrap().unwrap(), Ok(()));
    });
}

#[test]
fn busy_tasks_starve_neither_sleepers_nor_readers() {
    let loops: [fn(&Cx) -> cokern::Result<()>; 2] =
        [Cx::yield_now, |cx| cx.checkpoint("always ready")];
    for step in loops {
        run_with(move |cx, mock| {
            mock.trigger_at(at(3), Source(1), Interest::READABLE);
            let sleeper = cx.spawn(|cx| cx.sleep(ms(2)).map(|()| cx.now())).unwrap();
            let reader =
                cx.spawn(|cx| cx.wait(Source(1), Interest::READABLE).map(|_| cx.now())).unwrap();
            while !(sleeper.is_finished() && reader.is_finished()) {
                mock.advance(ms(1) / 1000);
                step(cx).unwrap();
            }
            assert!(sleeper.join(cx).unwrap().unwrap() < at(3));
            assert!(reader.join(cx).unwrap().unwrap() < at(4));
        });
    }
}

#[test]
fn long_slices_do_not_make_timers_late() {
    run_with(|cx, mock| {
        let busy = cx.timeout(ms(10), || -> cokern::Result<()> {
            loop {
                mock.advance(ms(1));
                cx.yield_now()?;
            }
        });
        assert_eq!(busy, Err(Error::TimedOut));
        assert!(cx.now() <= at(12), "{:?}", cx.now());
    });
}

#[test]
fn higher_priorities_go_first_and_none_starves() {
    let (mut kernel, log, stop) = (Kernel::new(Mock::new()), Log::new(), Rc::new(Cell::new(1600)));
    for priority in [Priority::Low, Priority::Normal, Priority::High] {
        let (log, turns_left) = (log.clone(), Rc::clone(&stop));
        let body = move |cx: &Cx| {
            while turns_left.get() > 0 {
                turns_left.update(|left| left - 1);
                log.push(priority);
                cx.yield_now().unwrap();
            }
        };
        kernel.task().priority(priority).spawn(body).unwrap().detach();
    }
    kernel.run().unwrap();
    let log = log.take();
    let turns = |priority| log.iter().filter(|&&turn| turn == priority).count();
    assert_eq!(log[0], Priority::High);
    assert_eq!([Priority::Low, Priority::Normal, Priority::High].map(turns), [100, 400, 1100]);
}

#[test]
fn order_is_kept_when_the_last_prioritised_task_ends() {
    let log = Log::new();
    run({
        let log = log.clone();
        move |cx| {
            for task in 0..5 {
                let log = log.clone();
                cx.spawn(move |cx| (log.push(task), cx.yield_now(), log.push(task)))
                    .unwrap()
                    .detach();
            }
            cx.task().priority(Priority::High).spawn(|cx| cx.yield_now()).unwrap().detach();
        }
    });
    assert_eq!(log.take(), [0, 1, 2, 3, 4, 0, 1, 2, 3, 4]);
}

#[test]
fn a_policy_makes_every_choice() {
    #[derive(Default)]
    struct NewestFirst(RefCell<Vec<Call>>);
    impl Policy for NewestFirst {
        fn pick(&self, ready: &mut dyn Iterator<Item = (TaskId, Priority)>) -> usize {
            ready.enumerate().max_by_key(|(_, task)| task.0).unwrap().0
        }
        fn preempt(&self, call: Call) -> bool {
            self.0.borrow_mut().push(call);
            true
        }
        fn choose(&self, options: usize) -> usize {
            options - 1
        }
    }
    let (policy, log) = (Rc::new(NewestFirst::default()), Log::new());
    let mut kernel = Kernel::builder(Mock::new()).policy(Rc::clone(&policy)).build();
    let line = line!() + 3;
    for task in 0..3 {
        let log = log.clone();
        let twice = |cx: &Cx| (0..2).try_for_each(|_| cx.checkpoint("work"));
        kernel.spawn(move |cx| (twice(cx), log.push((task, cx.choose(5))))).unwrap().detach();
    }
    kernel.run().unwrap();
    assert_eq!(log.take(), [(2, 4), (1, 4), (0, 4)]);
    let calls = policy.0.take();
    assert_eq!((calls.len(), calls[0].operation, calls[0].location.line()), (6, "work", line));

    assert!(calls.iter().all(|call| !call.woke_others));

    kernel.spawn(|cx| cx.spawn(|_| ()).map(|_| cx.yield_now()).is_ok()).unwrap().detach();
    let line = line!() - 1;
    kernel.run().unwrap();
    let calls = policy.0.take();
    assert_eq!((calls.len(), calls[0].operation, calls[0].location.line()), (1, "yield_now", line));
    assert!(calls[0].woke_others);
}

#[test]
fn the_default_choice_favours_nobody() {
    run(|cx| {
        // Two choosers that take turns.
        let mut counts = [[0; 2]; 2];
        (0..2000).for_each(|turn| counts[turn % 2][cx.choose(2)] += 1);
        assert!(counts.as_flattened().iter().all(|count| (400..600).contains(count)), "{counts:?}");
    });
}

#[test]
fn blocking_outside_the_kernels_own_task_is_refused() {
    let mut other = Kernel::new(Mock::new());
    assert_eq!(other.cx().sleep(ms(1)), Err(Error::WrongContext));
    let foreign = other.cx().clone();
    run(move |cx| {
        assert_eq!(foreign.yield_now(), Err(Error::WrongContext));
        // The outer kernel has a running task meanwhile, but it is not the caller.
        let outer = cx.clone();
        let task = other.spawn(move |cx| (outer.sleep(ms(1)), cx.sleep(ms(1)))).unwrap();
        assert_eq!(other.join(task).unwrap(), (Err(Error::WrongContext), Ok(())));
        assert!(matches!(
            other.join(cx.spawn(|_| ()).unwrap()),
            Err(Failure::Error(Error::WrongContext))
        ));
    });
}

#[test]
fn a_notification_beats_a_timeout_in_the_same_turn() {
    for notify_first in [true, false] {
        run_with(move |cx, mock| {
            let queue = WaitQueue::new();
            cx.scope(|scope| {
                let waiter = scope.spawn(|cx| {
                    assert_eq!(cx.timeout(ms(5), || queue.wait(cx, &Wait::new("queue"))), Ok(()));
                    let start = cx.now();
                    cx.sleep(ms(100)).unwrap();
                    assert_eq!(cx.now() - start, ms(100));
                });
                if notify_first {
                    cx.yield_now().unwrap();
                    mock.advance(ms(5));
                } else {
                    // Both timers fire in one poll, and this task's is the older.
                    cx.sleep(ms(5)).unwrap();
                }
                assert!(queue.notify_one());
                waiter.unwrap().join(cx).unwrap();
            });
        });
    }
}
