use std::thread;
use std::time::{Duration, Instant};

use cokern::Cx;
use cokern_os::runtime::{JobHandle, Runtime};
use cokern_os::sync::Caller;

use crate::backend::Backend;

/// Only a test that fails waits this long.
pub(crate) const LONG: Duration = Duration::from_secs(60);
pub(crate) const SHORT: Duration = Duration::from_millis(10);

pub(crate) fn run<T: 'static>(f: impl FnOnce(&Cx) -> T + 'static) -> T {
    crate::backend::run(f).unwrap()
}

pub(crate) fn runtime(cores: usize) -> Runtime {
    Runtime::builder().cores(cores).start(Backend::new).unwrap()
}

pub(crate) fn this_thread() -> Caller<'static> {
    Caller::thread_for(LONG)
}

#[track_caller]
pub(crate) fn join<T>(job: JobHandle<T>) -> T {
    job.join(this_thread()).unwrap()
}

/// Blocks the thread, and so keeps a task's core.
#[track_caller]
pub(crate) fn hold_until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < LONG, "the condition never held");
        thread::sleep(Duration::from_micros(200));
    }
}

/// Lets other tasks run until each has parked.
pub(crate) fn settle(cx: &Cx) {
    cx.sleep(SHORT).unwrap();
    while cx.tasks().any(|task| task.state == cokern::inspect::State::Ready) {
        cx.sleep(SHORT).unwrap();
    }
}
