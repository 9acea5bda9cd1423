//! What `fork` does to the calling task.

use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::context::Task;

static FORKED: AtomicBool = AtomicBool::new(false);

/// Hears of every later `fork`.
pub fn follow() {
    extern "C" fn before() {
        FORKED.store(true, Ordering::Relaxed);
    }

    extern "C" fn in_child() {
        if let Some(task) = Task::current() {
            task.forked.set(true);
        }
        super::registry::forget();
    }

    static ONCE: Once = Once::new();
    // SAFETY: both handlers are safe around a fork.
    ONCE.call_once(|| _ = unsafe { libc::pthread_atfork(Some(before), None, Some(in_child)) });
}

/// Whether this process has forked, or is a fork's child.
pub(super) fn has_happened() -> bool {
    FORKED.load(Ordering::Relaxed)
}
