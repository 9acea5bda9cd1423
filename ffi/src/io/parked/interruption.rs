//! The calls that are parked on this thread, so that a signal can interrupt one.
//!
//! A signal interrupts one thread's call in Linux. Here it interrupts the oldest task's.

#![allow(unsafe_code)]

use core::cell::{Cell, RefCell};
use core::ffi::c_int;
use core::mem::ManuallyDrop;
use core::ptr;
use core::sync::atomic::{AtomicBool, AtomicPtr, Ordering::SeqCst};
use core::task::Waker;

use intrusive_collections::{KeyAdapter, RBTree, RBTreeLink, UnsafeRef, intrusive_adapter};

use super::registration::Registration;

/// A parked call's entry in its thread's tree.
#[derive(Debug, Default)]
pub(crate) struct Interruptible {
    serial: u64,
    /// It keeps waiting after a handler with `SA_RESTART`.
    pub(crate) restarts: AtomicBool,
    /// A bit for each signal that the call blocks, as with the mask of `ppoll`.
    pub(crate) masked: Cell<u64>,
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
    entries: RefCell<RBTree<ByAge>>,
    /// The tree's first entry. A signal handler reads only this, since it may have interrupted a
    /// change to the tree.
    oldest: AtomicPtr<Interruptible>,
}

impl Parked {
    fn change(&self, f: impl FnOnce(&mut RBTree<ByAge>)) {
        let entries = &mut *self.entries.borrow_mut();
        f(entries);
        let oldest = entries.front().get().map_or(ptr::null(), ptr::from_ref);
        self.oldest.store(oldest.cast_mut(), SeqCst);
    }
}

thread_local! {
    // It has no destructor, so that signal handlers and exit handlers can use it.
    static PARKED: ManuallyDrop<Parked> = const {
        let entries = RefCell::new(RBTree::new(ByAge::NEW));
        ManuallyDrop::new(Parked { entries, oldest: AtomicPtr::new(ptr::null_mut()) })
    };
}

impl Interruptible {
    pub(crate) fn new(serial: u64) -> Self {
        Self { serial, ..Self::default() }
    }

    /// # Safety
    /// The entry stays in place until [`Interruptible::leave`].
    pub(crate) unsafe fn enter(&self, waker: &Waker) {
        if self.registration.begin(waker) {
            // SAFETY: as the caller promises.
            let entry = unsafe { UnsafeRef::from_raw(self) };
            PARKED.with(|parked| parked.change(|entries| _ = entries.insert(entry)));
        }
    }

    /// # Safety
    /// It is called once.
    pub(crate) unsafe fn leave(&self) {
        if self.registration.is_in_table() {
            // SAFETY: it is in this thread's tree, since no `fork` has emptied that.
            let remove = |entries: &mut RBTree<_>| unsafe {
                entries.cursor_mut_from_ptr(self).remove();
            };
            PARKED.with(|parked| parked.change(remove));
        }
    }
}

/// Whether this thread has a parked call that a signal could interrupt.
pub fn can_interrupt() -> bool {
    PARKED.with(|parked| !parked.oldest.load(SeqCst).is_null())
}

/// Makes the oldest task's parked call fail with `EINTR`, unless it masks `signal` or restarts.
/// `restart` is whether the handler has `SA_RESTART`. This may be called from the handler.
pub fn interrupt(signal: c_int, restart: bool) {
    // SAFETY: `oldest` points only to a live entry, and its thread cannot remove it while we run.
    let Some(entry) = (unsafe { PARKED.with(|parked| parked.oldest.load(SeqCst)).as_ref() }) else {
        return;
    };
    let masked = (1..=64).contains(&signal) && entry.masked.get() >> (signal - 1) & 1 == 1;
    let spared = masked || (restart && entry.restarts.load(SeqCst));
    if !spared {
        entry.interrupted.store(true, SeqCst);
        entry.registration.wake();
    }
}

/// Runs `f`, which must not park. Signals that arrive meanwhile are for the running task, so they
/// interrupt no parked call.
pub fn without_interrupting<T>(f: impl FnOnce() -> T) -> T {
    PARKED.with(|parked| {
        parked.oldest.store(ptr::null_mut(), SeqCst);
        let value = f();
        parked.change(|_| ());
        value
    })
}

/// Empties this thread's tree in the child of a `fork`, where the other tasks never run again.
///
/// # Safety
/// This is such a child. Elsewhere the calls would later unlink themselves a second time.
pub(crate) unsafe fn forget_interruptible_calls() {
    PARKED.with(|parked| parked.change(RBTree::fast_clear));
}
