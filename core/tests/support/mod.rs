//! What the suites `kernel` and `toolkit` share.

#![allow(dead_code, reason = "each suite uses a part")]

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use cokern::{Cx, Failure, Instant, Kernel};
use cokern_mock::Mock;

/// Runs `f` as a task, and then the rest to their end.
pub(crate) fn run<T: 'static>(f: impl FnOnce(&Cx) -> T + 'static) -> T {
    run_with(|cx, _| f(cx))
}

pub(crate) fn run_with<T: 'static>(f: impl FnOnce(&Cx, &Mock) -> T + 'static) -> T {
    let mock = Mock::new();
    let mut kernel = Kernel::new(mock.clone());
    let task = kernel.spawn(move |cx| f(cx, &mock)).unwrap();
    let value = kernel.join(task).unwrap();
    kernel.run().unwrap();
    value
}

pub(crate) fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub(crate) fn at(count: u64) -> Instant {
    Instant::ZERO + ms(count)
}

/// Lets every other task run until it waits. Virtual time moves only then.
pub(crate) fn settle(cx: &Cx) {
    cx.sleep(Duration::from_nanos(1)).unwrap();
}

#[track_caller]
pub(crate) fn panic_message<T>(result: Result<T, Failure>) -> String {
    match result {
        Err(Failure::Panicked(panic)) => panic.message().to_owned(),
        Err(other) => panic!("expected a panic, got: {other}"),
        Ok(_) => panic!("expected a panic, got a value"),
    }
}

/// A list that tasks share.
pub(crate) struct Log<T>(Rc<RefCell<Vec<T>>>);

impl<T> Log<T> {
    pub(crate) fn new() -> Self {
        Self(Rc::default())
    }

    pub(crate) fn push(&self, entry: T) {
        self.0.borrow_mut().push(entry);
    }

    pub(crate) fn take(&self) -> Vec<T> {
        self.0.take()
    }

    /// Logs `entry` when the result is dropped.
    pub(crate) fn on_drop(&self, entry: T) -> OnDrop<impl FnOnce() + use<T>> {
        let log = self.clone();
        on_drop(move || log.push(entry))
    }
}

impl<T> Clone for Log<T> {
    fn clone(&self) -> Self {
        Self(Rc::clone(&self.0))
    }
}

pub(crate) struct OnDrop<F: FnOnce()>(Option<F>);

pub(crate) fn on_drop<F: FnOnce()>(f: F) -> OnDrop<F> {
    OnDrop(Some(f))
}

impl<F: FnOnce()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0.take().unwrap()();
    }
}
