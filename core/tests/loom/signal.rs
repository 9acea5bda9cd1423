use std::sync::Arc;

use cokern::{Budget, Error, Signal};
use loom::thread::{self, JoinHandle};

use crate::support::{Letter, TICK, kernel, model, run};

fn raise_from_thread(signal: &Arc<Signal>) -> JoinHandle<()> {
    let signal = Arc::clone(signal);
    thread::spawn(move || signal.raise())
}

#[test]
fn a_raise_ends_a_wait_and_publishes_what_came_before() {
    model(|| {
        let shared = Arc::new((Signal::new(), Letter::default()));
        let theirs = Arc::clone(&shared);
        let thread = thread::spawn(move || {
            theirs.1.write(7);
            theirs.0.raise();
        });
        assert_eq!(run(move |cx| shared.0.wait(cx).map(|()| shared.1.read())), Ok(7));
        thread.join().unwrap();
    });
}

#[test]
fn a_raise_keeps_no_waker_that_would_hide_a_later_deadlock() {
    model(|| {
        let (signal, mut kernel) = (Arc::new(Signal::new()), kernel());
        let thread = raise_from_thread(&signal);
        let task = kernel.spawn(move |cx| {
            signal.wait(cx).unwrap();
            while cx.park().is_ok() {}
        });
        assert!(matches!(kernel.join(task.unwrap()), Err(cokern::Failure::Deadlock(_))));
        drop(kernel);
        thread.join().unwrap();
    });
}

#[test]
fn a_raise_that_races_with_a_timeout_counts_exactly_once() {
    model(|| {
        let signal = Arc::new(Signal::new());
        let (thread, waited) = (raise_from_thread(&signal), Arc::clone(&signal));
        let outcome = run(move |cx| cx.timeout(TICK, || waited.wait(cx)));
        thread.join().unwrap();
        assert_eq!(outcome, if signal.take() { Err(Error::TimedOut) } else { Ok(()) });
    });
}

#[test]
fn two_raises_at_once_end_two_waits() {
    model(|| {
        let (signal, mut kernel) = (Arc::new(Signal::new()), kernel());
        for signal in [signal.clone(), signal.clone()] {
            kernel.spawn(move |cx| signal.wait(cx).unwrap()).unwrap().detach();
        }
        while kernel.step(Budget::default()).unwrap().has_ready() {}
        let thread = raise_from_thread(&signal);
        signal.raise();
        kernel.run().unwrap();
        thread.join().unwrap();
        assert!(!signal.take());
    });
}

#[test]
fn tasks_of_two_threads_pass_a_signal_on_like_a_lock() {
    model(|| {
        let shared = Arc::new((Signal::new(), Letter::default()));
        let take_turn = |shared: Arc<(Signal, Letter)>| {
            run(move |cx| {
                shared.0.wait(cx).unwrap();
                shared.1.write(shared.1.read() + 1);
                shared.0.raise();
            });
        };
        let theirs = Arc::clone(&shared);
        let thread = thread::spawn(move || take_turn(theirs));
        shared.0.raise();
        take_turn(Arc::clone(&shared));
        thread.join().unwrap();
        assert_eq!((shared.1.read(), shared.0.take()), (2, true));
    });
}
