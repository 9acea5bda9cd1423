//! What `fork` does to the calling task and to the parked calls.

use core::cell::OnceCell;
use core::task::Waker;
use std::process;
use std::sync::Once;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::Relaxed};

use crate::context::Task;

static FORKED: AtomicBool = AtomicBool::new(false);
static GENERATION: AtomicUsize = AtomicUsize::new(0);
static PROCESS: AtomicU32 = AtomicU32::new(0);

/// Hears of every later `fork`.
pub fn follow() {
    extern "C" fn before() {
        FORKED.store(true, Relaxed);
    }

    extern "C" fn in_child() {
        if let Some(task) = Task::current() {
            task.forked.set(true);
        }
        GENERATION.fetch_add(1, Relaxed);
        PROCESS.store(process::id(), Relaxed);
        super::interruption::forget();
        // SAFETY: the child has one thread, which is in `fork`.
        unsafe { super::hold::forget() };
    }

    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        PROCESS.store(process::id(), Relaxed);
        // SAFETY: both handlers are safe around a fork.
        unsafe { libc::pthread_atfork(Some(before), None, Some(in_child)) };
    });
}

/// A number that changes in the child of a `fork`, where the tables of waiters start empty.
pub fn generation() -> usize {
    GENERATION.load(Relaxed)
}

/// A parked call's place in one of those tables.
#[derive(Debug, Default)]
pub(super) struct Membership(OnceCell<(Waker, usize)>);

impl Membership {
    /// Records the call's task and returns true, unless it has begun before.
    pub(super) fn begin(&self, waker: &Waker) -> bool {
        self.0.get().is_none() && self.0.set((waker.clone(), generation())).is_ok()
    }

    /// Whether it has begun, and no `fork` has emptied the table since.
    pub(super) fn lasts(&self) -> bool {
        self.0.get().is_some_and(|&(_, begun)| begun == generation())
    }

    pub(super) fn wake(&self) {
        self.0.get().inspect(|(waker, _)| waker.wake_by_ref());
    }
}

/// Whether this process has forked, or is a fork's child.
pub(super) fn has_happened() -> bool {
    FORKED.load(Relaxed)
}

/// Whether this is a child that ran no handlers, as that of `vfork`, which shares its parent's
/// memory but not its descriptors.
pub(super) fn is_unannounced() -> bool {
    PROCESS.load(Relaxed) != process::id()
}
