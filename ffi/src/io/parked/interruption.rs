//! The calls that are parked on this thread, so that a signal can interrupt one.
//!
//! A signal interrupts one thread's call in Linux. Here it interrupts that of the oldest task
//! which does not block it.

#![allow(unsafe_code)]

use core::cell::{Cell, UnsafeCell};
use core::ffi::c_int;
use core::mem::ManuallyDrop;
use core::sync::atomic::{
    AtomicBool, AtomicU64, Ordering::Relaxed, Ordering::SeqCst, compiler_fence,
};
use core::task::Waker;

use intrusive_collections::{KeyAdapter, RBTree, RBTreeLink, UnsafeRef, intrusive_adapter};

use super::registration::Registration;
use crate::context::Task;

/// A parked call's entry in its thread's tree.
#[derive(Debug)]
pub(crate) struct Interruptible {
    serial: u64,
    /// The task's signal mask, which outlives the call.
    blocked: *const Cell<u64>,
    /// What the call blocks besides, as with the mask of `ppoll`.
    pub(crate) also_blocked: Cell<u64>,
    /// It keeps waiting after a handler with `SA_RESTART`.
    pub(crate) restarts: AtomicBool,
    pub(crate) interrupted: AtomicBool,
    registration: Registration,
    link: RBTreeLink,
}

intrusive_adapter!(ByAge = UnsafeRef<Interruptible>: Interruptible { link => RBTreeLink });

impl KeyAdapter<'_> for ByAge {
    type Key = u64;

    fn get_key(&self, entry: &Interruptible) -> u64 {
        entry.serial
    }
}

struct Parked {
    entries: UnsafeCell<RBTree<ByAge>>,
    /// The tree is in use. A signal handler that finds it so leaves its signal in `postponed`.
    is_busy: AtomicBool,
    /// The signals whose handlers lack `SA_RESTART`, and those whose handlers have it.
    postponed: [AtomicU64; 2],
    /// Signals are for the running task just now.
    is_ignoring: AtomicBool,
}

impl Parked {
    /// Calls `f` with the tree, unless the caller has interrupted a use of it.
    fn with_tree(&self, f: impl FnOnce(&mut RBTree<ByAge>)) {
        if self.is_busy.load(Relaxed) {
            return;
        }
        self.is_busy.store(true, Relaxed);
        compiler_fence(SeqCst);
        // SAFETY: only this thread uses it, and `is_busy` keeps its signal handlers out.
        f(unsafe { &mut *self.entries.get() });
        compiler_fence(SeqCst);
        self.is_busy.store(false, Relaxed);
        compiler_fence(SeqCst);
        if self.postponed.iter().any(|signals| signals.load(Relaxed) != 0) {
            self.interrupt_for_postponed();
        }
    }

    #[cold]
    fn interrupt_for_postponed(&self) {
        self.with_tree(|entries| {
            for (signals, restart) in self.postponed.iter().zip([false, true]) {
                let signals = signals.swap(0, SeqCst);
                for signal in (0..64).map(|bit| 1 << bit).filter(|signal| signals & signal != 0) {
                    let oldest = entries.iter().find(|entry| entry.admits(signal));
                    oldest.inspect(|entry| entry.interrupt(restart));
                }
            }
        });
    }
}

thread_local! {
    // It has no destructor, so that signal handlers and exit handlers can use it.
    static PARKED: ManuallyDrop<Parked> = const {
        ManuallyDrop::new(Parked {
            entries: UnsafeCell::new(RBTree::new(ByAge::NEW)),
            is_busy: AtomicBool::new(false),
            postponed: [const { AtomicU64::new(0) }; 2],
            is_ignoring: AtomicBool::new(false),
        })
    };
}

impl Interruptible {
    pub(crate) fn new(task: &Task) -> Self {
        Self {
            serial: task.serial,
            blocked: &task.signal_mask,
            also_blocked: Cell::new(0),
            restarts: AtomicBool::new(false),
            interrupted: AtomicBool::new(false),
            registration: Registration::default(),
            link: RBTreeLink::new(),
        }
    }

    /// # Safety
    /// The entry stays in place until [`Interruptible::leave`], and so does its task.
    pub(crate) unsafe fn enter(&self, waker: &Waker) {
        if self.registration.begin(waker) {
            // SAFETY: as the caller promises.
            let entry = unsafe { UnsafeRef::from_raw(self) };
            PARKED.with(|parked| parked.with_tree(|entries| _ = entries.insert(entry)));
        }
    }

    /// # Safety
    /// It is called once, and not by a signal handler.
    pub(crate) unsafe fn leave(&self) {
        if self.registration.is_in_table() {
            // SAFETY: it is in this thread's tree, since no `fork` has emptied that.
            let remove = |entries: &mut RBTree<_>| unsafe {
                entries.cursor_mut_from_ptr(self).remove();
            };
            PARKED.with(|parked| parked.with_tree(remove));
        }
    }

    /// `signal` is one bit.
    fn admits(&self, signal: u64) -> bool {
        // SAFETY: an entry in the tree has a live task.
        (unsafe { &*self.blocked }.get() | self.also_blocked.get()) & signal == 0
    }

    fn interrupt(&self, restart: bool) {
        if !(restart && self.restarts.load(SeqCst)) {
            self.interrupted.store(true, SeqCst);
            self.registration.wake();
        }
    }
}

/// Makes a parked call fail with `EINTR`, unless it restarts. `restart` says whether the handler of
/// `signal`, which is the caller, has `SA_RESTART`.
pub fn interrupt(signal: c_int, restart: bool) {
    PARKED.with(|parked| {
        if (1..=64).contains(&signal) && !parked.is_ignoring.load(Relaxed) {
            parked.postponed[usize::from(restart)].fetch_or(1 << (signal - 1), SeqCst);
            parked.interrupt_for_postponed();
        }
    });
}

/// Runs `f`, which must not park. Signals that arrive meanwhile are for the running task, so they
/// interrupt no parked call. If `f` is left by a jump, call [`resume_interrupting`].
pub fn without_interrupting<T>(f: impl FnOnce() -> T) -> T {
    PARKED.with(|parked| parked.is_ignoring.store(true, Relaxed));
    let value = f();
    resume_interrupting();
    value
}

/// False within [`without_interrupting`].
pub fn is_interrupting() -> bool {
    PARKED.with(|parked| !parked.is_ignoring.load(Relaxed))
}

/// Ends [`without_interrupting`].
pub fn resume_interrupting() {
    PARKED.with(|parked| parked.is_ignoring.store(false, Relaxed));
}

/// Empties this thread's tree in the child of a `fork`, where the other tasks never run again.
///
/// # Safety
/// This is such a child. Elsewhere the calls would later unlink themselves a second time.
pub(crate) unsafe fn forget_interruptible_calls() {
    PARKED.with(|parked| parked.with_tree(RBTree::fast_clear));
}
