//! The descriptors that parked calls are using, in a table that any thread's `close` can search.
//!
//! In Linux, a blocked call keeps its file when another thread closes the descriptor. To match
//! that, `close` first gives each hooked call a duplicate. A call of the C API gets `EBADF`
//! instead.

#![allow(unsafe_code)]

use core::cell::{Cell, UnsafeCell};
use core::ffi::c_int;
use core::ops::RangeInclusive;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicBool, AtomicI32, AtomicUsize, compiler_fence};
use core::task::Waker;
use std::sync::{Mutex, PoisonError};

use intrusive_collections::{Bound, KeyAdapter, RBTree, RBTreeLink, UnsafeRef, intrusive_adapter};

use super::registration::Registration;
use crate::context::inside;
use crate::sys;

/// Duplicates get numbers from here up if possible, so that they do not take the low ones that the
/// program expects from its next `open`.
const HIGH_DESCRIPTOR: c_int = 512;

/// The table is split into shards, dealt out to threads in turn, so that threads seldom share a
/// lock.
const SHARDS: usize = 16;

/// A call's use of a descriptor.
#[derive(Debug)]
pub(crate) struct HeldFd {
    fd: AtomicI32,
    keeps_file: bool,
    is_duplicate: AtomicBool,
    /// `fd` has changed since the call last parked.
    pub(crate) moved: AtomicBool,
    registration: Registration,
    /// Used only under its shard's lock.
    link: RBTreeLink,
}

intrusive_adapter!(ByDescriptor = UnsafeRef<HeldFd>: HeldFd { link => RBTreeLink });

impl KeyAdapter<'_> for ByDescriptor {
    type Key = c_int;

    fn get_key(&self, hold: &HeldFd) -> c_int {
        hold.fd()
    }
}

#[repr(align(64))]
struct Shard {
    /// Whether the tree has entries, so that most closes need not take the lock.
    occupied: AtomicBool,
    // `std`'s mutex is a raw futex, so the hook does not intercept it.
    holds: Mutex<RBTree<ByDescriptor>>,
}

struct Table(UnsafeCell<[Shard; SHARDS]>);

// SAFETY: other threads reach a hold only under its shard's lock, and change only its link and its
// atomics. The table is replaced only where there is one thread.
unsafe impl Sync for Table {}

static TABLE: Table = Table(UnsafeCell::new([const { Shard::new() }; SHARDS]));
static THREADS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static OWN_SHARD: usize = THREADS.fetch_add(1, SeqCst) % SHARDS;
    /// Set while this thread has a shard locked. A `close` in a signal handler, or one of our own,
    /// must then skip the table, or it would deadlock.
    static LOCKING: Cell<bool> = const { Cell::new(false) };
}

fn shards() -> &'static [Shard; SHARDS] {
    // SAFETY: see `Table`.
    unsafe { &*TABLE.0.get() }
}

impl Shard {
    const fn new() -> Self {
        Self { occupied: AtomicBool::new(false), holds: Mutex::new(RBTree::new(ByDescriptor::NEW)) }
    }

    fn own() -> &'static Self {
        &shards()[OWN_SHARD.with(|index| *index)]
    }

    fn change(&self, f: impl FnOnce(&mut RBTree<ByDescriptor>)) {
        LOCKING.set(true);
        compiler_fence(SeqCst);
        let mut holds = self.holds.lock().unwrap_or_else(PoisonError::into_inner);
        f(&mut holds);
        self.occupied.store(!holds.is_empty(), SeqCst);
        drop(holds);
        compiler_fence(SeqCst);
        LOCKING.set(false);
    }
}

impl HeldFd {
    /// If `fd` is closed, it gets a duplicate with `keeps_file`, and no descriptor without.
    pub(crate) fn new(fd: c_int, keeps_file: bool) -> Self {
        Self {
            fd: fd.into(),
            keeps_file,
            is_duplicate: false.into(),
            moved: false.into(),
            registration: Registration::default(),
            link: RBTreeLink::new(),
        }
    }

    /// Negative if it has none.
    pub(crate) fn fd(&self) -> c_int {
        self.fd.load(SeqCst)
    }

    /// # Safety
    /// The hold stays in place until [`HeldFd::leave`].
    pub(crate) unsafe fn enter(&self, waker: &Waker) {
        if self.fd() >= 0 && self.registration.begin(waker) {
            // SAFETY: as the caller promises.
            Shard::own().change(|holds| _ = holds.insert(unsafe { UnsafeRef::from_raw(self) }));
        }
    }

    /// # Safety
    /// It is called once.
    pub(crate) unsafe fn leave(&self) {
        if self.registration.is_in_table() {
            // SAFETY: it is in this thread's shard, since no `fork` has emptied that.
            Shard::own().change(|holds| _ = unsafe { holds.cursor_mut_from_ptr(self) }.remove());
            if self.is_duplicate.load(SeqCst) {
                // SAFETY: the duplicate is ours.
                unsafe { libc::close(self.fd()) };
            }
        }
    }

    /// Replaces its descriptor with a duplicate outside `closed`, or with -1, and wakes its call.
    /// The descriptor is the tree's key, so it must be out of the tree meanwhile.
    fn move_from(&self, closed: &RangeInclusive<c_int>) {
        // SAFETY: these take no pointer, and only a new duplicate is closed.
        let duplicate = |least: c_int| unsafe {
            match libc::fcntl(self.fd(), libc::F_DUPFD_CLOEXEC, least) {
                ..0 => None,
                new if !closed.contains(&new) => Some(new),
                also_closing => {
                    libc::close(also_closing);
                    None
                }
            }
        };
        let places = if self.keeps_file { &[HIGH_DESCRIPTOR, 3][..] } else { &[] };
        let kept = places.iter().copied().find_map(duplicate);
        self.fd.store(kept.unwrap_or(-1), SeqCst);
        self.is_duplicate.store(kept.is_some(), SeqCst);
        self.moved.store(true, SeqCst);
        self.registration.wake();
    }
}

/// Moves parked calls off the descriptors that are about to be `closed`. Any thread or signal
/// handler may call this.
pub fn closing(closed: RangeInclusive<c_int>) {
    if *closed.start() < 0 || LOCKING.get() {
        return;
    }
    sys::note_close(closed.clone());
    let move_all = |holds: &mut RBTree<ByDescriptor>| {
        loop {
            let mut first = holds.lower_bound_mut(Bound::Included(closed.start()));
            let is_due = first.get().is_some_and(|hold| closed.contains(&hold.fd()));
            // The child of a `vfork` closes only its own copy, so its parent's calls stay as they
            // are.
            let Some(hold) = (is_due && !sys::is_vfork_child()).then(|| first.remove()).flatten()
            else {
                return;
            };
            hold.move_from(&closed);
            holds.insert(hold);
        }
    };
    for shard in shards().iter().filter(|shard| shard.occupied.load(SeqCst)) {
        inside(|| shard.change(move_all));
    }
}

/// Empties the table in the child of a `fork`. It is overwritten, not locked: a thread that no
/// longer exists may have held a lock.
///
/// # Safety
/// This is such a child, and its one thread has no shard locked.
pub(crate) unsafe fn forget_held_fds() {
    // SAFETY: as the caller promises.
    unsafe { TABLE.0.get().write([const { Shard::new() }; SHARDS]) };
}
