use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Waker;

use cokern::kernel::Wait;
use cokern::{Budget, Cx, Error};
use loom::sync::atomic::{AtomicBool, Ordering::Relaxed};
use loom::thread::{self, JoinHandle};

use crate::support::{Letter, TICK, kernel, model, run};

/// A thread that sets a flag, with no ordering of its own, and then wakes the calling task.
fn flag_from_thread(cx: &Cx) -> (Arc<AtomicBool>, JoinHandle<()>) {
    let (flag, waker) = (Arc::new(AtomicBool::new(false)), cx.waker().unwrap());
    let shared = Arc::clone(&flag);
    let thread = thread::spawn(move || {
        shared.store(true, Relaxed);
        waker.wake();
    });
    (flag, thread)
}

fn wait_for(cx: &Cx, flag: &AtomicBool) -> cokern::Result<()> {
    cx.park_until(&Wait::new("flag").external(), || flag.load(Relaxed).then_some(()))
}

#[test]
fn a_wake_reaches_a_task_that_parks_and_a_poller_that_goes_to_sleep() {
    model(|| {
        let thread = run(|cx| {
            let (letter, waker) = (Arc::new(Letter::default()), cx.waker().unwrap());
            let shared = Arc::clone(&letter);
            let thread = thread::spawn(move || {
                shared.write(7);
                waker.wake();
            });
            cx.park().unwrap();
            assert_eq!(letter.read(), 7);
            thread
        });
        thread.join().unwrap();
    });
}

#[test]
fn a_wake_of_a_task_that_is_queued_already_is_not_lost() {
    model(|| {
        let thread = run(|cx| {
            let (flag, thread) = flag_from_thread(cx);
            cx.waker().unwrap().wake();
            wait_for(cx, &flag).map(|()| thread)
        });
        thread.unwrap().join().unwrap();
    });
}

#[test]
fn two_threads_wake_two_tasks_through_one_inbox() {
    model(|| {
        let (mut kernel, wakers) = (kernel(), Rc::new(RefCell::new(Vec::new())));
        for wakers in [wakers.clone(), wakers.clone()] {
            let waiter = move |cx: &Cx| {
                wakers.borrow_mut().push(cx.waker().unwrap());
                cx.park().unwrap();
            };
            kernel.spawn(waiter).unwrap().detach();
        }
        while kernel.step(Budget::default()).unwrap().has_ready() {}
        let [ours, theirs] = <[Waker; 2]>::try_from(wakers.take()).unwrap();
        let thread = thread::spawn(|| theirs.wake());
        ours.wake();
        kernel.run().unwrap();
        thread.join().unwrap();
    });
}

#[test]
fn a_wake_that_races_with_a_timeout_does_not_disturb_the_next_wait() {
    model(|| {
        let thread = run(|cx| {
            let (flag, thread) = flag_from_thread(cx);
            let first = cx.timeout(TICK, || wait_for(cx, &flag));
            assert!(matches!(first, Ok(()) | Err(Error::TimedOut)), "{first:?}");
            let start = cx.now();
            cx.sleep(TICK).unwrap();
            assert_eq!(cx.now() - start, TICK);
            wait_for(cx, &flag).map(|()| thread)
        });
        thread.unwrap().join().unwrap();
    });
}

#[test]
fn a_wake_that_races_with_the_end_of_its_task_reaches_no_other() {
    model(|| {
        let mut kernel = kernel();
        let task = kernel.spawn(|cx| flag_from_thread(cx).1).unwrap();
        let thread = kernel.join(task).unwrap();
        // It gets the same storage, if that is free.
        let successor = kernel.spawn(|cx| cx.timeout(TICK, || cx.park())).unwrap();
        assert_eq!(kernel.join(successor).unwrap(), Err(Error::TimedOut));
        thread.join().unwrap();
    });
}

#[test]
fn wakers_race_with_the_drop_of_their_kernel() {
    model(|| {
        let mut kernel = kernel();
        let task = kernel.spawn(|cx| cx.waker().unwrap()).unwrap();
        let waker = kernel.join(task).unwrap();
        // A step leaves the kernel asleep, so that a wake uses the poller's waker too.
        kernel.step(Budget::default()).unwrap();
        let threads = [waker.clone(), waker].map(|waker| thread::spawn(|| waker.wake()));
        drop(kernel);
        threads.into_iter().for_each(|thread| thread.join().unwrap());
    });
}

#[test]
fn a_host_that_waits_between_steps_hears_of_a_wake() {
    model(|| {
        let mut kernel = kernel();
        let task = kernel.spawn(|cx| {
            let (flag, thread) = flag_from_thread(cx);
            wait_for(cx, &flag).map(|()| thread)
        });
        loop {
            match kernel.step(Budget::default()).unwrap() {
                step if step.is_finished() => break,
                step if step.has_ready() => {}
                _ => kernel.poller().bell.notify.wait(),
            }
        }
        kernel.join(task.unwrap()).unwrap().unwrap().join().unwrap();
    });
}

#[test]
fn dropping_the_last_waker_ends_a_park_or_is_seen_before_it() {
    model(|| {
        let mut kernel = kernel();
        let threads = Rc::new(RefCell::new(Vec::new()));
        let started = Rc::clone(&threads);
        let task = kernel.spawn(move |cx| {
            for waker in [cx.waker().unwrap(), cx.waker().unwrap()] {
                started.borrow_mut().push(thread::spawn(|| drop(waker)));
            }
            while cx.park().is_ok() {}
        });
        assert!(matches!(kernel.join(task.unwrap()), Err(cokern::Failure::Deadlock(_))));
        drop(kernel);
        threads.take().into_iter().for_each(|thread| thread.join().unwrap());
    });
}

#[test]
fn the_last_waker_may_go_while_its_parked_task_and_kernel_do() {
    model(|| {
        let mut kernel = kernel();
        let waker = Rc::new(RefCell::new(None));
        let made = Rc::clone(&waker);
        kernel
            .spawn(move |cx| cx.waker().map(|own| made.replace(Some(own))).and(cx.park()))
            .unwrap()
            .detach();
        kernel.step(Budget::default()).unwrap();
        let waker = waker.take();
        let thread = thread::spawn(|| drop(waker));
        drop(kernel);
        thread.join().unwrap();
    });
}
