//! Letting tasks finish before they are cancelled. What sockets do is in the socket suite.

use std::time::Duration;

use cokern::pool::Pool;
use cokern::{Budget, Cx, Error, Failure, Kernel, channel, select};
use cokern_mock::Mock;

use crate::support::{at, ms, run, settle};

#[test]
fn a_drain_ends_with_the_last_task_which_may_spawn_meanwhile() {
    let mut kernel = Kernel::new(Mock::new());
    let request = |cx: &Cx| {
        cx.sleep(ms(10))?;
        cx.spawn(|cx| cx.sleep(ms(10))).unwrap().join(cx).unwrap()
    };
    let task = kernel.spawn(request).unwrap();
    assert_eq!(kernel.drain(ms(1000)).unwrap().cancelled, 0);
    assert_eq!((task.try_join().unwrap().unwrap(), kernel.cx().now()), (Ok(()), at(20)));
    assert_eq!(kernel.spawn(|_| {}).unwrap_err().error, Error::Closed);
}

#[test]
fn only_what_outlasts_the_grace_is_cancelled_and_it_may_clean_up() {
    let mut kernel = Kernel::new(Mock::new());
    let work = |time| move |cx: &Cx| (cx.sleep(ms(time)), cx.shield(|| cx.sleep(ms(5))), cx.now());
    let tasks = [10, 500].map(|time| kernel.spawn(work(time)).unwrap());
    assert_eq!(kernel.drain(ms(100)).unwrap().cancelled, 1);
    let outcomes = tasks.map(|task| task.try_join().unwrap().unwrap());
    assert_eq!(outcomes, [(Ok(()), Ok(()), at(15)), (Err(Error::Cancelled), Ok(()), at(105))]);
}

#[test]
fn a_task_that_ignores_its_cancellation_fails_the_drain() {
    let mut kernel = Kernel::new(Mock::new());
    kernel.spawn(|cx| cx.shield(|| cx.sleep(ms(60_000)))).unwrap().detach();
    assert!(matches!(kernel.drain(ms(100)), Err(Failure::Error(Error::TimedOut))));
    assert_eq!(kernel.cx().now(), at(1100));
}

#[test]
fn tasks_that_nothing_can_wake_are_cancelled_at_once() {
    let (mut kernel, (_sender, receiver)) = (Kernel::new(Mock::new()), channel::bounded::<()>(0));
    kernel.spawn(move |cx| receiver.recv(cx)).unwrap().detach();
    assert_eq!((kernel.drain(Duration::MAX).unwrap().cancelled, kernel.cx().now()), (1, at(0)));
}

#[test]
fn a_select_hears_of_a_drain_that_begins_or_has_begun() {
    let mut kernel = Kernel::new(Mock::new());
    let listen = |cx: &Cx| {
        [(); 2].map(|()| select! { cx; () = draining(cx) => true, () = deadline(at(50)) => false })
    };
    let tasks = [(); 3].map(|()| kernel.spawn(listen).unwrap());
    assert!(!kernel.step(Budget::default()).unwrap().has_ready() && !kernel.cx().is_draining());
    kernel.cx().begin_drain();
    assert!(kernel.step(Budget::default()).unwrap().is_finished());
    assert_eq!(tasks.map(|task| task.try_join().unwrap().unwrap()), [[Ok(true); 2]; 3]);
}

#[test]
fn a_task_drains_the_others_and_is_spared() {
    run(|cx| {
        let tasks = [10, 500].map(|time| cx.spawn(move |cx| cx.sleep(ms(time))).unwrap());
        assert_eq!((cx.drain(ms(100)).unwrap().cancelled, cx.now()), (1, at(100)));
        assert_eq!(tasks.map(|task| task.join(cx).unwrap()), [Ok(()), Err(Error::Cancelled)]);
        assert_eq!((cx.drain(ms(100)).unwrap().cancelled, cx.now()), (0, at(100)));
    });
}

#[test]
fn two_tasks_that_drain_do_not_wait_for_each_other() {
    run(|cx| {
        cx.spawn(|cx| cx.sleep(ms(10))).unwrap().detach();
        let other = cx.spawn(|cx| cx.drain(ms(100))).unwrap();
        assert_eq!((cx.drain(ms(100)).unwrap().cancelled, cx.now()), (0, at(10)));
        assert_eq!(other.join(cx).unwrap().unwrap().cancelled, 0);
    });
}

#[test]
fn a_drain_that_is_given_up_cancels_nothing() {
    run(|cx| {
        let task = cx.spawn(|cx| cx.sleep(ms(500))).unwrap();
        assert_eq!(cx.timeout(ms(10), || cx.drain(ms(100))), Err(Error::TimedOut));
        assert!(cx.is_draining() && task.join(cx).unwrap().is_ok());
    });
}

#[test]
fn idle_workers_leave_and_their_pool_still_runs_jobs() {
    run(|cx| {
        let pool = Pool::builder(4).preallocate(2).idle_timeout(ms(5000)).build(cx).unwrap();
        let submit = || pool.submit(cx, |cx| cx.sleep(ms(1))).unwrap();
        [(); 4].map(|()| submit()).into_iter().for_each(|job| job.join(cx).unwrap().unwrap());
        settle(cx);
        let start = cx.now();
        assert_eq!((cx.drain(ms(100)).unwrap().cancelled, cx.now()), (0, start));
        assert_eq!(submit().join(cx).unwrap(), Ok(()));
    });
}
