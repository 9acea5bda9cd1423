use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;

use cokern::{Cx, Error};
use cokern_os::runtime::Pool;
use cokern_os::sync::{Caller, bounded};

use crate::support::{LONG, SHORT, hold_until, join, runtime, this_thread};

#[test]
fn no_more_jobs_run_than_the_capacity() {
    let runtime = runtime(2);
    let (pool, running) = (Pool::new(&runtime, 3), Arc::new(AtomicUsize::new(0)));
    let jobs = Vec::from_iter((0..30).map(|_| {
        let running = Arc::clone(&running);
        let job = move |cx: &Cx| {
            running.fetch_add(1, SeqCst);
            cx.sleep(SHORT / 5).unwrap();
            running.fetch_sub(1, SeqCst)
        };
        pool.submit(this_thread(), job).unwrap()
    }));
    pool.wait(this_thread()).unwrap();
    assert_eq!((pool.running(), running.load(SeqCst)), (0, 0));
    assert!(jobs.into_iter().all(|job| join(job) <= 3));
}

#[test]
fn a_panic_admits_the_next_submit_and_closing_refuses_the_rest() {
    let runtime = runtime(2);
    let (pool, (go, gate)) = (Pool::new(&runtime, 1), bounded::<()>(0));
    let first = gate.clone();
    pool.try_submit(move |cx| first.recv(cx).map(|()| panic!("in a pool"))).unwrap().detach();
    let submitters = [1, 2, 3].map(|waiting| {
        let (shared, gate) = (pool.clone(), gate.clone());
        let submit = move || shared.submit(this_thread(), move |cx| gate.recv(cx)).err();
        let submitter = thread::spawn(move || submit().map(Error::from));
        hold_until(|| pool.waiting() == waiting);
        submitter
    });
    go.send(this_thread(), ()).unwrap();
    hold_until(|| pool.waiting() == 2);
    assert!(!pool.is_closed());
    pool.close();
    assert!(pool.is_closed());
    let errors = submitters.map(|submitter| submitter.join().unwrap());
    assert_eq!(errors, [None, Some(Error::Closed), Some(Error::Closed)]);
}

#[test]
fn a_job_that_submits_to_its_own_full_pool_gets_an_error() {
    let runtime = runtime(1);
    let pool = Pool::new(&runtime, 1);
    let own = pool.clone();
    let job = move |cx: &Cx| (own.submit(cx, |_| {}).unwrap_err().error, own.wait(cx));
    assert_eq!(join(pool.try_submit(job).unwrap()), (Error::WouldBlock, Err(Error::WouldBlock)));
}

#[test]
fn raising_the_capacity_admits_waiters_and_a_refusal_frees_its_place() {
    let runtime = runtime(1);
    let pool = Pool::new(&runtime, 0);
    assert_eq!(pool.try_submit(|_| {}).unwrap_err().error, Error::WouldBlock);
    assert_eq!(pool.submit(Caller::thread_for(SHORT), |_| {}).unwrap_err().error, Error::TimedOut);
    let shared = pool.clone();
    let submitter = runtime.spawn(move |cx| shared.submit(cx, |_| 5).unwrap()).unwrap();
    hold_until(|| pool.waiting() == 1);
    pool.set_capacity(1);
    assert_eq!(join(join(submitter)), 5);
    runtime.shutdown(LONG).unwrap();
    assert_eq!(pool.try_submit(|_| {}).unwrap_err().error, Error::Closed);
    assert_eq!((pool.running(), pool.capacity()), (0, 1));
}

#[test]
fn a_shutdown_refuses_submits_that_no_job_would_make_room_for() {
    let runtime = runtime(1);
    let pool = Pool::new(&runtime, 0);
    let shared = pool.clone();
    let submitter = thread::spawn(move || shared.submit(this_thread(), |_| {}).unwrap_err().error);
    hold_until(|| pool.waiting() == 1);
    let handle = runtime.handle().clone();
    runtime.shutdown(LONG).unwrap();
    assert_eq!(submitter.join().unwrap(), Error::Closed);
    for pool in [pool, Pool::new(&handle, 0)] {
        assert_eq!(pool.try_submit(|_| {}).unwrap_err().error, Error::Closed);
    }
}

#[test]
fn a_scoped_child_of_a_job_cannot_wait_for_that_jobs_pool() {
    let runtime = runtime(1);
    let pool = Pool::new(&runtime, 1);
    let own = pool.clone();
    let child = move |cx: &Cx| {
        let submit = || own.submit(cx, |_| ()).map(drop).map_err(Error::from);
        [cx.timeout(SHORT * 100, submit), cx.timeout(SHORT * 100, || own.wait(cx))]
    };
    let job =
        pool.submit(this_thread(), |cx| cx.scope(|scope| scope.spawn(child).unwrap().join(cx)));
    assert_eq!(join(job.unwrap()).unwrap(), [Err(Error::WouldBlock); 2]);
}
