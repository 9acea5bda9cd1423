//! What the tests share.

use std::cell::RefCell;
use std::time::Duration;

use cokern::{Cx, Instant, Kernel};
use cokern_mock::Mock;

/// Runs `test` as a task, and then demands that no other is left waiting for ever.
pub(crate) fn run<T: 'static>(test: impl FnOnce(&Cx) -> T + 'static) -> T {
    let mut kernel = Kernel::new(Mock::new());
    let task = kernel.spawn(test).unwrap();
    let value = kernel.join(task).unwrap();
    kernel.run().unwrap();
    value
}

pub(crate) fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub(crate) fn at(millis: u64) -> Instant {
    Instant::ZERO + ms(millis)
}

/// Lets every other task run until it waits. Virtual time moves only then.
pub(crate) fn settle(cx: &Cx) {
    cx.sleep(Duration::from_nanos(1)).unwrap();
}

/// What happened, in order.
pub(crate) struct Log<T>(RefCell<Vec<T>>);

impl<T> Log<T> {
    pub(crate) fn new() -> Self {
        Self(RefCell::default())
    }

    pub(crate) fn push(&self, event: T) {
        self.0.borrow_mut().push(event);
    }

    pub(crate) fn take(&self) -> Vec<T> {
        self.0.take()
    }
}

/// Runs a closure when dropped.
pub(crate) struct OnDrop<F: FnMut()>(pub(crate) F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        (self.0)();
    }
}
