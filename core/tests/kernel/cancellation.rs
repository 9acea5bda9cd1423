use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use cokern::{Budget, Error, Failure, JoinHandle, Kernel};
use cokern_mock::Mock;

use crate::support::{Log, at, ms, run};

#[test]
fn cancellation_is_sticky_and_a_shield_holds_it_back() {
    run(|cx| {
        let task = cx.spawn(|cx| {
            assert_eq!(cx.timeout(ms(50), || cx.sleep(ms(100))), Err(Error::Cancelled));
            assert_eq!((cx.yield_now(), cx.now()), (Err(Error::Cancelled), at(1)));
            cx.shield(|| {
                assert_eq!(cx.shield(|| cx.sleep(ms(1))), Ok(()));
                assert_eq!(cx.timeout(ms(1), || cx.sleep(ms(9))), Err(Error::TimedOut));
            });
            cx.sleep(ms(1))
        });
        let task = task.unwrap();
        cx.sleep(ms(1)).unwrap();
        task.cancel();
        assert_eq!(task.join(cx).unwrap(), Err(Error::Cancelled));
        assert_eq!(cx.now(), at(3));
    });
}

#[test]
fn a_shield_holds_back_a_timeout_and_a_cancellation_that_comes_meanwhile() {
    run(|cx| {
        let timed =
            cx.timeout(ms(1), || cx.shield(|| cx.sleep(ms(5))).and_then(|()| cx.yield_now()));
        assert_eq!((timed, cx.now()), (Err(Error::TimedOut), at(5)));

        let task =
            cx.spawn(|cx| (cx.shield(|| cx.sleep(ms(5))), cx.now(), cx.yield_now())).unwrap();
        cx.yield_now().unwrap();
        task.cancel();
        assert_eq!(task.join(cx).unwrap(), (Ok(()), at(10), Err(Error::Cancelled)));
    });
}

#[test]
fn a_task_cancelled_before_it_starts_still_runs_and_its_detached_children_are_free() {
    run(|cx| {
        let task =
            cx.spawn(|cx| (cx.yield_now(), cx.spawn(|cx| cx.sleep(ms(1))).unwrap())).unwrap();
        task.cancel();
        let (own, child) = task.join(cx).unwrap();
        assert_eq!((own, child.join(cx).unwrap()), (Err(Error::Cancelled), Ok(())));
    });
}

#[test]
fn a_task_that_ignores_cancellation_cannot_hold_the_thread() {
    run(|cx| {
        let stop = std::cell::Cell::new(false);
        cx.scope(|scope| {
            let ignore = |cx: &cokern::Cx| {
                while !stop.get() {
                    assert_eq!(cx.sleep(ms(1)), Err(Error::Cancelled));
                }
            };
            scope.spawn(ignore).unwrap().cancel();
            cx.yield_now().unwrap();
            stop.set(true);
        });
    });
}

#[test]
fn an_ended_task_is_joined_even_by_a_cancelled_one() {
    run(|cx| {
        let child = cx.spawn(|_| 7).unwrap();
        let parent = cx.spawn(|cx| child.join(cx).unwrap()).unwrap();
        parent.cancel();
        assert_eq!(parent.join(cx).unwrap(), 7);
    });
}

#[test]
fn dropping_a_kernel_runs_its_tasks_to_their_end() {
    let (mut kernel, log) = (Kernel::new(Mock::new()), Log::new());
    let (cx, inner) = (kernel.cx().clone(), log.clone());
    let task = kernel.spawn(move |cx| {
        inner.push(cx.sleep(Duration::MAX));
        inner.push(cx.spawn(|_| ()).map(drop).map_err(Error::from));
        cx.shield(|| cx.scope(|scope| drop(scope.spawn(|cx| inner.push(cx.sleep(ms(3)))))));
        "ended"
    });
    kernel.step(Budget::default()).unwrap();
    drop(kernel);
    assert_eq!(log.take(), [Err(Error::Cancelled), Err(Error::Closed), Ok(())]);
    assert_eq!(task.unwrap().join(&cx).unwrap(), "ended");
    assert_eq!(
        (cx.sleep(ms(1)), cx.spawn(|_| ()).unwrap_err().error),
        (Err(Error::Closed), Error::Closed)
    );
}

#[test]
fn a_deadlock_names_who_waits_for_whom_and_where() {
    let mut kernel = Kernel::new(Mock::new());
    let handles = Rc::new(RefCell::new(Vec::<JoinHandle<_>>::new()));
    let line = line!() + 3;
    for (name, other) in [("left", 1), ("right", 0)] {
        let shared = Rc::clone(&handles);
        let task = kernel.task().name(name).spawn(move |cx| shared.borrow()[other].wait(cx));
        handles.borrow_mut().push(task.unwrap());
    }
    let Err(Failure::Deadlock(deadlock)) = kernel.run() else { panic!("no deadlock") };
    let report = deadlock.to_string();
    for (one, other) in [("1 'left'", "2 'right'"), ("2 'right'", "1 'left'")] {
        let expected = format!("task {one}: waits in join for task {other}, at {}:{line}", file!());
        assert!(report.contains(&expected), "{report}");
    }
    drop(kernel);
    assert!(handles.take().iter().all(JoinHandle::is_finished));
}
