//! The pool.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use cokern::kernel::Priority;
use cokern::pool::{Pool, PoolStorage};
use cokern::stack::Unguarded;
use cokern::{Cx, Error, Failure, Kernel, TaskStorage};
use cokern_mock::Mock;

use crate::support::{Log, at, ms, run, settle};

fn nap(millis: u64) -> impl FnOnce(&Cx) -> cokern::Result<()> {
    move |cx| cx.sleep(ms(millis))
}

fn counts(pool: &Pool) -> [usize; 3] {
    [pool.running(), pool.idle(), pool.waiting()]
}

#[test]
fn jobs_that_block_run_side_by_side_up_to_the_capacity() {
    run(|cx| {
        let pool = Pool::new(cx, 3).unwrap();
        let jobs = [(); 7].map(|()| pool.submit(cx, |cx| nap(1)(cx).map(|()| cx.now())).unwrap());
        let ends = jobs.map(|job| job.join(cx).unwrap().unwrap());
        assert_eq!(ends, [1, 1, 1, 2, 2, 2, 3].map(at));
        assert_eq!((counts(&pool), cx.counters().spawned), ([0, 3, 0], 4));
    });
}

#[test]
fn a_worker_takes_the_next_job_without_a_switch() {
    run(|cx| {
        let (pool, sum) = (Pool::new(cx, 100).unwrap(), Rc::new(Cell::new(0)));
        for index in 0..50_000u64 {
            let sum = sum.clone();
            pool.submit(cx, move |_| sum.set(sum.get() + index)).unwrap().detach();
        }
        pool.wait(cx).unwrap();
        assert_eq!(sum.get(), (0..50_000).sum::<u64>());
        assert!(cx.counters().switches < 5_000, "{:?}", cx.counters());
    });
}

#[test]
fn large_functions_and_results_are_kept_and_dropped() {
    #[repr(align(128))]
    struct Large([Rc<u8>; 20]);
    run(|cx| {
        let (pool, alive) = (Pool::new(cx, 2).unwrap(), Rc::new(5));
        let [joined, late, detached] = [(); 3].map(|()| {
            let large = Large(std::array::from_fn(|_| alive.clone()));
            pool.submit(cx, move |_| large).unwrap()
        });
        drop(detached);
        pool.wait(cx).unwrap();
        assert_eq!(*joined.join(cx).unwrap().0[19], 5);
        drop(late);
        assert_eq!(Rc::strong_count(&alive), 1);
    });
}

#[test]
fn a_panic_admits_the_next_submitter_and_a_close_refuses_the_rest() {
    run(|cx| {
        let heard = Log::new();
        let log = heard.clone();
        let builder = Pool::builder(1).panic_handler(move |it| log.push(it.message().to_owned()));
        let pool = builder.build(cx).unwrap();
        let failing = pool.submit(cx, |cx| nap(1)(cx).map(|()| panic!("broken"))).unwrap();
        cx.scope(|scope| {
            let submit = |cx: &Cx| Ok::<_, Error>(pool.submit(cx, nap(1))?.join(cx).is_ok());
            let submitters = [(); 3].map(|()| scope.spawn(submit).unwrap());
            settle(cx);
            assert_eq!(counts(&pool), [1, 0, 3]);
            assert!(matches!(failing.join(cx), Err(Failure::Panicked(_))));
            pool.shutdown(cx, ms(9)).unwrap();
            let outcomes = submitters.map(|submitter| submitter.join(cx).unwrap());
            assert_eq!(outcomes, [Ok(true), Err(Error::Closed), Err(Error::Closed)]);
        });
        assert_eq!((heard.take(), counts(&pool)), (vec!["broken".to_owned()], [0; 3]));
    });
}

#[test]
fn a_panic_that_nobody_hears_of_fails_its_worker_alone() {
    run(|cx| {
        let pool = Pool::new(cx, 1).unwrap();
        pool.submit(cx, |_| panic!("unheard")).unwrap().detach();
        assert_eq!(pool.submit(cx, |_| 1).unwrap().join(cx).unwrap(), 1);
        assert_eq!(cx.counters().failed, 1);

        let pool = Pool::builder(1).panic_handler(|_| panic!("worse")).build(cx).unwrap();
        pool.submit(cx, |_| panic!("heard")).unwrap().detach();
        assert_eq!(pool.submit(cx, |_| 2).unwrap().join(cx).unwrap(), 2);
    });
}

#[test]
fn a_job_and_its_children_never_wait_for_their_own_pool() {
    run(|cx| {
        let [pool, other] = [(); 2].map(|()| Pool::new(cx, 1).unwrap());
        let own = pool.clone();
        let job = pool.submit(cx, move |cx| {
            let submit = |cx: &Cx| own.submit(cx, |_| ()).unwrap_err().error;
            let child = |cx: &Cx| cx.scope(|scope| scope.spawn(submit).unwrap().join(cx).unwrap());
            let grandchild = cx.scope(|scope| {
                cx.task().name("odd").spawn_scoped(scope, child).unwrap().join(cx).unwrap()
            });
            (0..2).for_each(|_| drop(other.submit(cx, nap(1)).unwrap()));
            [submit(cx), grandchild, own.wait(cx).unwrap_err()]
        });
        assert_eq!(job.unwrap().join(cx).unwrap(), [Error::WouldBlock; 3]);
    });
}

#[test]
fn each_way_of_submitting_to_a_full_pool_hands_the_function_back() {
    run(|cx| {
        let pool = Pool::builder(1).max_waiting(1).build(cx).unwrap();
        pool.submit(cx, nap(9)).unwrap().detach();
        let refused = pool.try_submit(|_| 5).unwrap_err();
        assert_eq!((refused.error, (refused.value)(cx)), (Error::WouldBlock, 5));
        let late = pool.job().deadline(at(2)).submit(cx, nap(1)).unwrap_err();
        assert_eq!((late.error, cx.now()), (Error::TimedOut, at(2)));
        cx.scope(|scope| {
            scope.spawn(|cx| pool.submit(cx, nap(1)).unwrap()).unwrap().detach();
            settle(cx);
            assert_eq!(pool.submit(cx, late.value).unwrap_err().error, Error::Full);
        });
    });
}

#[test]
fn the_capacity_can_change_while_jobs_run() {
    run(|cx| {
        let pool = Pool::new(cx, 1).unwrap();
        cx.scope(|scope| {
            (0..5).for_each(|_| drop(scope.spawn(|cx| pool.submit(cx, nap(2)).unwrap())));
            settle(cx);
            pool.set_capacity(4).unwrap();
            settle(cx);
            assert_eq!(counts(&pool), [4, 0, 1]);
            pool.set_capacity(1).unwrap();
            cx.sleep_until(at(3)).unwrap();
            assert_eq!(counts(&pool), [1, 0, 0]);
        });
        assert_eq!(pool.set_capacity(0), Err(Error::InvalidInput));
        assert_eq!(Pool::new(cx, 0).unwrap_err(), Error::InvalidInput);
        assert_eq!(Pool::builder(1).preallocate(2).build(cx).unwrap_err(), Error::InvalidInput);
    });
}

#[test]
fn idle_workers_retire_under_a_trickle_but_preallocated_ones_stay() {
    run(|cx| {
        let pool = Pool::builder(8).preallocate(2).idle_timeout(ms(20)).build(cx).unwrap();
        assert_eq!((pool.idle(), cx.counters().live), (2, 3));
        (0..8).for_each(|_| drop(pool.submit(cx, nap(1)).unwrap()));
        for round in 0..30 {
            pool.submit(cx, nap(1)).unwrap().join(cx).unwrap().unwrap();
            assert!(round > 15 || pool.idle() + pool.running() == 8);
        }
        assert_eq!(pool.idle(), 2);
        cx.sleep(ms(1000)).unwrap();
        assert_eq!((pool.idle(), cx.counters().live), (2, 3));
    });
}

#[test]
fn a_shutdown_has_a_deadline_and_the_pool_can_reopen() {
    run(|cx| {
        let pool = Pool::builder(2).preallocate(2).build(cx).unwrap();
        let job = pool.submit(cx, |cx| cx.sleep(Duration::MAX)).unwrap();
        assert_eq!((pool.shutdown(cx, ms(5)), cx.now()), (Err(Error::TimedOut), at(5)));
        assert_eq!(pool.try_submit(nap(1)).unwrap_err().error, Error::Closed);
        pool.cancel_all();
        pool.shutdown(cx, ms(5)).unwrap();
        assert_eq!(job.try_join().unwrap().unwrap(), Err(Error::Cancelled));
        pool.reopen().unwrap();
        assert_eq!(counts(&pool), [0, 2, 0]);
        assert_eq!(pool.submit(cx, nap(1)).unwrap().join(cx).unwrap(), Ok(()));
    });
}

#[test]
fn cancelling_a_job_touches_no_other() {
    run(|cx| {
        let pool = Pool::new(cx, 2).unwrap();
        let [running, unstarted] = [(); 2].map(|()| pool.submit(cx, nap(5)).unwrap());
        unstarted.cancel();
        assert!(matches!(unstarted.join(cx), Err(Failure::Error(Error::NeverStarted))));
        running.cancel();
        let later = [(); 2].map(|()| pool.submit(cx, nap(1)).unwrap());
        settle(cx);
        running.cancel();
        assert_eq!(running.join(cx).unwrap(), Err(Error::Cancelled));
        assert_eq!(later.map(|job| job.join(cx).unwrap()), [Ok(()); 2]);

        let queued = pool.try_submit(|_| unreachable!()).unwrap();
        pool.cancel_all();
        assert!(matches!(queued.join(cx), Err(Failure::Error(Error::NeverStarted))));
    });
}

#[test]
fn higher_priorities_go_first_and_lower_ones_do_not_starve() {
    for capacity in [1, 100] {
        run(move |cx| {
            let (pool, log) = (Pool::new(cx, capacity).unwrap(), Log::new());
            pool.submit(cx, nap(1)).unwrap().detach();
            let submit = |cx: &Cx, priority| {
                let log = log.clone();
                let record = move |cx: &Cx| {
                    let own = cx.tasks().find(|task| Some(task.id) == cx.task_id());
                    log.push(own.unwrap().priority);
                };
                pool.job().priority(priority).submit(cx, record).unwrap().detach();
            };
            cx.scope(|scope| {
                for priority in [Priority::Low].into_iter().chain([Priority::High; 40]) {
                    scope.spawn(move |cx| submit(cx, priority)).unwrap().detach();
                }
            });
            pool.wait(cx).unwrap();
            let low = log.take().iter().position(|&priority| priority == Priority::Low);
            assert!((1..16).contains(&low.unwrap()), "{low:?}");
            assert!(cx.tasks().all(|task| task.priority == Priority::Normal));
        });
    }
}

#[test]
fn a_closing_kernel_cancels_jobs_and_refuses_more() {
    let mut kernel = Kernel::new(Mock::new());
    let pool = Pool::builder(9).preallocate(4).build(kernel.cx()).unwrap();
    let jobs = [(); 3].map(|()| pool.try_submit(nap(5)).unwrap());
    kernel.close();
    assert_eq!(pool.try_submit(nap(1)).unwrap_err().error, Error::Closed);
    drop(kernel);
    assert_eq!(jobs.map(|job| job.try_join().unwrap().unwrap()), [Err(Error::Cancelled); 3]);
    assert_eq!(counts(&pool), [0; 3]);
}

#[test]
#[allow(unsafe_code)]
fn a_static_pool_reports_what_runs_out() {
    static STACKS: [TaskStorage<65536>; 2] = [const { TaskStorage::new() }; 2];
    static STORAGE: PoolStorage<3> = PoolStorage::new();
    // SAFETY: these jobs need far less stack.
    let guard = unsafe { Unguarded::promise() };
    for _ in 0..2 {
        let mut kernel = Kernel::builder(Mock::new()).guard(guard).stacks(&STACKS).build();
        assert_eq!(Pool::builder(4).build_in(kernel.cx(), &STORAGE).unwrap_err(), Error::NoStorage);
        let pool = Pool::builder(3).build_in(kernel.cx(), &STORAGE).unwrap();
        let first = [(); 2].map(|()| pool.try_submit(nap(1)).unwrap());
        assert_eq!(pool.try_submit(nap(1)).unwrap_err().error, Error::NoStorage, "no stack");
        kernel.run().unwrap();
        let _third = pool.try_submit(nap(1)).unwrap();
        assert_eq!(pool.try_submit(nap(1)).unwrap_err().error, Error::NoStorage, "no record");
        drop(first);
        assert!(pool.try_submit(nap(1)).is_ok());
        assert_eq!(pool.running(), 2);
    }
}

#[test]
fn a_wait_ends_when_the_pool_drains_even_if_it_fills_again() {
    run(|cx| {
        let pool = Pool::new(cx, 1).unwrap();
        cx.scope(|scope| {
            // A job's joiner runs first, and so has submitted the next before the waiter looks.
            let busy = |cx: &Cx| (0..5).for_each(|_| _ = pool.submit(cx, nap(1)).unwrap().join(cx));
            scope.spawn(busy).unwrap().detach();
            settle(cx);
            assert_eq!((pool.wait(cx), cx.now(), pool.running()), (Ok(()), at(1), 1));
        });
    });
}
