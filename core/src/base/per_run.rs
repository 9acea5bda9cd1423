//! State that starts afresh in each simulated run, though it lies in a static.

use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, ThreadId};
use std::vec::Vec;

use super::SimulatedRun;

/// A `T` for each simulated run. Several threads may be in runs at once, so it keeps the latest of
/// each thread.
#[derive(Debug)]
pub struct PerRun<T>(Mutex<Vec<Entry<T>>>);

#[derive(Debug)]
struct Entry<T> {
    thread: ThreadId,
    run: u64,
    value: Arc<T>,
}

impl<T> PerRun<T> {
    /// One with no value yet.
    #[allow(clippy::new_without_default)]
    pub const fn new() -> Self {
        Self(Mutex::new(Vec::new()))
    }

    /// The value of this thread's run, which `make` gives the first time. `None` outside a run.
    #[inline]
    pub fn current(&self, make: impl FnOnce() -> T) -> Option<Arc<T>> {
        SimulatedRun::current().map(|run| self.of(run.number, make))
    }

    #[cold]
    fn of(&self, run: u64, make: impl FnOnce() -> T) -> Arc<T> {
        let entries = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(entry) = entries().iter().find(|entry| entry.run == run) {
            return Arc::clone(&entry.value);
        }
        // Making a value and dropping one may run user code, so neither happens under the lock.
        let (thread, value) = (thread::current().id(), Arc::new(make()));
        let _earlier = {
            let mut entries = entries();
            let earlier = entries.iter().position(|entry| entry.thread == thread);
            entries.push(Entry { thread, run, value: Arc::clone(&value) });
            earlier.map(|index| entries.swap_remove(index))
        };
        value
    }
}
