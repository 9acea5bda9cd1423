//! The scripted poller's waker.

use alloc::sync::Arc;
use alloc::task::Wake;
use core::sync::atomic::{AtomicBool, Ordering};
#[cfg(feature = "std")]
use std::sync::{Condvar, Mutex};

#[derive(Debug, Default)]
pub(super) struct Flag {
    raised: AtomicBool,
    /// Whether the poller is blocked, so that a wake makes a system call only when it has to.
    #[cfg(feature = "std")]
    sleeping: Mutex<bool>,
    #[cfg(feature = "std")]
    changed: Condvar,
}

impl Flag {
    /// Lowers the flag, and returns whether it was raised.
    pub(super) fn take(&self) -> bool {
        self.raised.load(Ordering::Relaxed) && self.raised.swap(false, Ordering::Acquire)
    }

    /// Waits for the flag, and may return early.
    pub(super) fn wait(&self) {
        #[cfg(feature = "std")]
        if let Ok(mut sleeping) = self.sleeping.lock()
            && !self.raised.load(Ordering::Relaxed)
        {
            *sleeping = true;
            drop(self.changed.wait(sleeping));
        }
        core::hint::spin_loop();
    }
}

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.raised.store(true, Ordering::Release);
        #[cfg(feature = "std")]
        if self.sleeping.lock().is_ok_and(|mut sleeping| core::mem::take(&mut *sleeping)) {
            self.changed.notify_all();
        }
    }
}
