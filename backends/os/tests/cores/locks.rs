use std::sync::Arc;

use cokern::Error;
use cokern_os::sync::{Caller, Mutex};

use crate::support::{SHORT, run, runtime, settle, this_thread};

#[test]
fn the_lock_goes_to_waiters_in_order_and_skips_the_cancelled() {
    static ORDER: Mutex<Vec<usize>> = Mutex::new(Vec::new());
    run(|cx| {
        let guard = ORDER.lock(cx).unwrap();
        let tasks = [0, 1, 2, 3].map(|n| {
            let task = cx.spawn(move |cx| ORDER.lock(cx).map(|mut order| order.push(n))).unwrap();
            settle(cx);
            task
        });
        tasks[1].cancel();
        settle(cx);
        drop(guard);
        // The unlock handed the lock straight to the waiter, so `try_lock` cannot overtake it.
        assert_eq!(ORDER.try_lock().err(), Some(Error::WouldBlock));
        tasks[0].cancel();
        let outcomes = tasks.map(|task| task.join(cx).unwrap());
        assert_eq!(outcomes, [Ok(()), Err(Error::Cancelled), Ok(()), Ok(())]);
        assert_eq!(*ORDER.try_lock().unwrap(), [0, 2, 3]);
    });
}

#[test]
fn a_wait_times_out_and_a_panic_releases_the_lock() {
    let (runtime, mutex) = (runtime(1), Arc::new(Mutex::new(0)));
    let guard = mutex.lock(this_thread()).unwrap();
    assert_eq!(mutex.lock(Caller::thread_for(SHORT)).err(), Some(Error::TimedOut));
    let shared = Arc::clone(&mutex);
    let job = runtime.spawn(move |cx| {
        let mut value = shared.lock(cx).unwrap();
        *value = 1;
        panic!("with the lock");
    });
    drop(guard);
    job.unwrap().join(this_thread()).unwrap_err();
    assert_eq!(*mutex.try_lock().unwrap(), 1);
}
