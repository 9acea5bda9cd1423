//! The calls that are parked on this thread, for the two things that reach them from outside: a
//! signal, and the closing of their descriptor.

use core::cell::{Cell, OnceCell, RefCell};
use core::ffi::c_int;
use core::mem::ManuallyDrop;
use core::ops::RangeInclusive;
use core::ptr;
use core::sync::atomic::{AtomicBool, AtomicPtr, Ordering::SeqCst};
use core::task::Waker;

use cokern::Cx;
use cokern::poller::Source;
use intrusive_collections::{Bound, KeyAdapter, RBTree, RBTreeLink, UnsafeRef, intrusive_adapter};

use crate::context::Task;

/// Duplicates are put this high where possible, so that the program's numbers come out as usual.
const HIGH_DESCRIPTOR: c_int = 512;

/// The part of a call that others reach. It stays in place from `enter` to `leave`.
#[derive(Debug)]
pub(super) struct Entry {
    cx: *const Cx,
    serial: u64,
    /// Whether it behaves as a thread's call would, under signals and closes.
    faithful: bool,
    /// Negative if it has none, or that has been closed.
    pub(super) fd: Cell<c_int>,
    /// `fd` is a duplicate, made when the program closed its own.
    owns_fd: Cell<bool>,
    /// A handler with `SA_RESTART` leaves it alone.
    pub(super) restarts: AtomicBool,
    /// A bit for each signal that its own mask blocks.
    pub(super) masked: Cell<u64>,
    pub(super) interrupted: AtomicBool,
    waker: OnceCell<Waker>,
    age_link: RBTreeLink,
    fd_link: RBTreeLink,
}

intrusive_adapter!(ByAge = UnsafeRef<Entry>: Entry { age_link => RBTreeLink });
intrusive_adapter!(ByDescriptor = UnsafeRef<Entry>: Entry { fd_link => RBTreeLink });

impl KeyAdapter<'_> for ByAge {
    type Key = u64;

    fn get_key(&self, entry: &Entry) -> u64 {
        entry.serial
    }
}

impl KeyAdapter<'_> for ByDescriptor {
    type Key = c_int;

    fn get_key(&self, entry: &Entry) -> c_int {
        entry.fd.get()
    }
}

struct Registry {
    by_age: RefCell<RBTree<ByAge>>,
    by_descriptor: RefCell<RBTree<ByDescriptor>>,
    /// The first of `by_age`, which is all that a signal handler looks at.
    oldest: AtomicPtr<Entry>,
    /// The child of a `vfork` shares this memory, but not the descriptors.
    process: Cell<libc::pid_t>,
}

impl Registry {
    const fn new() -> Self {
        Self {
            by_age: RefCell::new(RBTree::new(ByAge::NEW)),
            by_descriptor: RefCell::new(RBTree::new(ByDescriptor::NEW)),
            oldest: AtomicPtr::new(ptr::null_mut()),
            process: Cell::new(0),
        }
    }

    fn publish_oldest(&self) {
        let oldest = self.by_age.borrow().front().get().map_or(ptr::null(), ptr::from_ref);
        self.oldest.store(oldest.cast_mut(), SeqCst);
    }
}

thread_local! {
    // With no destructor, signal handlers and exit handlers can use it.
    static REGISTRY: ManuallyDrop<Registry> = const { ManuallyDrop::new(Registry::new()) };
}

fn process() -> libc::pid_t {
    // SAFETY: takes nothing.
    unsafe { libc::getpid() }
}

impl Entry {
    pub(super) fn new(cx: &Cx, serial: u64, faithful: bool, fd: c_int) -> Self {
        Self {
            cx,
            serial,
            faithful,
            fd: Cell::new(fd),
            owns_fd: Cell::new(false),
            restarts: AtomicBool::new(false),
            masked: Cell::new(0),
            interrupted: AtomicBool::new(false),
            waker: OnceCell::new(),
            age_link: RBTreeLink::new(),
            fd_link: RBTreeLink::new(),
        }
    }

    pub(super) fn has_entered(&self) -> bool {
        self.waker.get().is_some()
    }

    /// # Safety
    /// The entry and its `Cx` stay in place until [`Entry::leave`].
    pub(super) unsafe fn enter(&self, waker: Waker) {
        if self.waker.set(waker).is_err() {
            return;
        }
        // SAFETY: as the caller promises.
        let member = || unsafe { UnsafeRef::from_raw(self) };
        REGISTRY.with(|registry| {
            if registry.process.get() == 0 {
                registry.process.set(process());
            }
            if self.faithful {
                registry.by_age.borrow_mut().insert(member());
                registry.publish_oldest();
            }
            if self.fd.get() >= 0 {
                registry.by_descriptor.borrow_mut().insert(member());
            }
        });
    }

    pub(super) fn leave(&self) {
        // SAFETY: a linked entry is in this thread's trees. A duplicate is ours to close.
        REGISTRY.with(|registry| unsafe {
            if self.age_link.is_linked() {
                registry.by_age.borrow_mut().cursor_mut_from_ptr(self).remove();
                registry.publish_oldest();
            }
            if self.fd_link.is_linked() {
                registry.by_descriptor.borrow_mut().cursor_mut_from_ptr(self).remove();
            }
            if self.owns_fd.get() {
                libc::close(self.fd.get());
            }
        });
    }
}

/// Tells the parked calls that the descriptors `closed` are about to go. A thread's call would keep
/// the file open and go on, so a hooked one moves to a duplicate. The others fail.
pub fn closing(task: &Task, closed: RangeInclusive<c_int>) {
    task.habits.forget();
    let next = |registry: &ManuallyDrop<Registry>| {
        let entries = &mut *registry.by_descriptor.borrow_mut();
        let mut first = entries.lower_bound_mut(Bound::Included(closed.start()));
        first.get().filter(|entry| {
            closed.contains(&entry.fd.get()) && registry.process.get() == process()
        })?;
        first.remove()
    };
    while let Some(entry) = REGISTRY.with(next) {
        let fd = entry.fd.get();
        let duplicate = |least: c_int| {
            // SAFETY: takes no pointer.
            Some(unsafe { libc::fcntl(fd, libc::F_DUPFD_CLOEXEC, least) }).filter(|&new| new >= 0)
        };
        let kept =
            entry.faithful.then(|| duplicate(HIGH_DESCRIPTOR).or_else(|| duplicate(0))).flatten();
        // One that is about to be closed too is not ours to close again.
        let kept = kept.filter(|new| !closed.contains(new));
        entry.fd.set(kept.unwrap_or(-1));
        entry.owns_fd.set(kept.is_some());
        // SAFETY: the call is parked, so its task's `Cx` is in place.
        unsafe { &*entry.cx }.wake_source(Source(fd as u64));
    }
}

/// Whether this thread has a parked call that a signal could interrupt.
pub fn can_interrupt() -> bool {
    REGISTRY.with(|registry| !registry.oldest.load(SeqCst).is_null())
}

/// Makes the oldest parked call fail with `EINTR`, as `signal`'s handler has run. This may be
/// called from that handler.
pub fn interrupt(signal: c_int, restart: bool) {
    // SAFETY: an entry is published only while it is in place, and we interrupt its thread.
    let Some(entry) = (unsafe { REGISTRY.with(|registry| registry.oldest.load(SeqCst)).as_ref() })
    else {
        return;
    };
    let spared =
        (restart && entry.restarts.load(SeqCst)) || entry.masked.get() >> (signal - 1) & 1 == 1;
    if let Some(waker) = entry.waker.get().filter(|_| !spared) {
        entry.interrupted.store(true, SeqCst);
        waker.wake_by_ref();
    }
}

/// Runs `f`, which must not park, with signals interrupting no parked call.
pub fn undisturbed<T>(f: impl FnOnce() -> T) -> T {
    REGISTRY.with(|registry| {
        registry.oldest.store(ptr::null_mut(), SeqCst);
        let value = f();
        registry.publish_oldest();
        value
    })
}

/// In the child of a `fork`, the other tasks are gone.
pub(super) fn forget() {
    REGISTRY.with(|registry| {
        registry.oldest.store(ptr::null_mut(), SeqCst);
        registry.by_age.borrow_mut().fast_clear();
        registry.by_descriptor.borrow_mut().fast_clear();
        registry.process.set(0);
    });
}
