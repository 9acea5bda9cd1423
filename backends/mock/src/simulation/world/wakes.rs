//! The threads whose kernels have a newly ready task.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Wake, Waker};

#[derive(Default)]
pub(crate) struct Wakes {
    /// `threads` is not empty.
    any: AtomicBool,
    threads: Mutex<Vec<usize>>,
}

impl Wakes {
    #[inline]
    pub(crate) fn any(&self) -> bool {
        self.any.load(Relaxed)
    }

    /// The waker for a thread's poller.
    pub(crate) fn waker(self: &Arc<Self>, thread: usize) -> Waker {
        Arc::new(ThreadWaker { wakes: Arc::clone(self), thread }).into()
    }

    /// Moves them to `woken`. A thread may come more than once.
    pub(crate) fn take(&self, woken: &mut Vec<usize>) {
        let mut threads = self.threads();
        self.any.store(false, Relaxed);
        woken.append(&mut threads);
    }

    fn threads(&self) -> MutexGuard<'_, Vec<usize>> {
        self.threads.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

struct ThreadWaker {
    wakes: Arc<Wakes>,
    thread: usize,
}

impl Wake for ThreadWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        let mut threads = self.wakes.threads();
        threads.push(self.thread);
        self.wakes.any.store(true, Relaxed);
    }
}
