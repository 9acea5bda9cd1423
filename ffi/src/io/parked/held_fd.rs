//! The descriptors that parked calls are using, in a table that any thread's `close` can search.
//!
//! In Linux, a blocked call keeps its file when another thread closes the descriptor. To match
//! that, `close` first gives the hooked calls a duplicate, which they share. A call of the C API
//! gets `EBADF` instead. A call that is awake may have just read the old number, so `close` waits until it
//! has parked again.

#![allow(unsafe_code)]

use core::cell::{Cell, UnsafeCell};
use core::ffi::c_int;
use core::ops::RangeInclusive;
use core::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicI32, AtomicUsize, compiler_fence};
use core::task::Waker;
use std::os::fd::{BorrowedFd, FromRawFd, IntoRawFd, OwnedFd};
use std::sync::{Mutex, PoisonError};

use cokern_os::driver::{NumberLock, duplicate_high, wait_briefly};
use intrusive_collections::{Bound, KeyAdapter, RBTree, RBTreeLink, UnsafeRef, intrusive_adapter};

use super::registration::Registration;
use crate::context::inside;
use crate::sys;

/// The table is split into shards, dealt out to threads in turn, so that threads seldom share a
/// lock.
const SHARDS: usize = 16;

/// A call's use of a descriptor.
#[derive(Debug)]
pub(crate) struct HeldFd {
    fd: AtomicI32,
    keeps_file: bool,
    is_duplicate: AtomicBool,
    /// Since the call last parked, `fd` has changed or [`HeldFd::wake`] has been called.
    pub(crate) moved: AtomicBool,
    /// The number of its thread, once it is in the table.
    thread: AtomicUsize,
    is_awake: AtomicBool,
    registration: Registration,
    /// Used only under its shard's lock.
    link: RBTreeLink,
}

intrusive_adapter!(ByDescriptor = UnsafeRef<HeldFd>: HeldFd { link => RBTreeLink });

impl KeyAdapter<'_> for ByDescriptor {
    /// Whether the descriptor is a duplicate, and its number.
    type Key = (bool, c_int);

    fn get_key(&self, hold: &HeldFd) -> Self::Key {
        (hold.is_duplicate.load(SeqCst), hold.fd())
    }
}

/// The lowest number in `range` that is held: among the `duplicates`, or else among the others.
fn first_held(
    holds: &RBTree<ByDescriptor>,
    range: &RangeInclusive<c_int>,
    duplicates: bool,
) -> Option<c_int> {
    let first = holds.lower_bound(Bound::Included(&(duplicates, *range.start()))).get()?;
    (first.is_duplicate.load(SeqCst) == duplicates && range.contains(&first.fd()))
        .then(|| first.fd())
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
/// How many duplicates are open, so that most closes need not search for one.
static DUPLICATES: AtomicUsize = AtomicUsize::new(0);
static THREADS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static THREAD: usize = THREADS.fetch_add(1, SeqCst);
    /// Set while this thread has a shard locked. A `close` in a signal handler, or one of our own,
    /// must then skip the table, or it would deadlock.
    static LOCKING: Cell<bool> = const { Cell::new(false) };
}

fn thread_number() -> usize {
    THREAD.with(|number| *number)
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
        &shards()[thread_number() % SHARDS]
    }

    fn change<T>(&self, f: impl FnOnce(&mut RBTree<ByDescriptor>) -> T) -> T {
        LOCKING.set(true);
        compiler_fence(SeqCst);
        let mut holds = self.holds.lock().unwrap_or_else(PoisonError::into_inner);
        let value = f(&mut holds);
        self.occupied.store(!holds.is_empty(), SeqCst);
        drop(holds);
        compiler_fence(SeqCst);
        LOCKING.set(false);
        value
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
            thread: 0.into(),
            is_awake: false.into(),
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
            // The shard's lock publishes it.
            self.thread.store(thread_number(), Relaxed);
            // SAFETY: as the caller promises.
            Shard::own().change(|holds| _ = holds.insert(unsafe { UnsafeRef::from_raw(self) }));
        }
    }

    /// # Safety
    /// It is called once.
    pub(crate) unsafe fn leave(&self) {
        if !self.registration.is_in_table() {
            return;
        }
        self.stop_using();
        // SAFETY: it is in this thread's shard, since no `fork` has emptied that.
        let remove = |holds: &mut RBTree<_>| unsafe { holds.cursor_mut_from_ptr(self) }.remove();
        if Shard::own().change(|holds| !self.is_duplicate.load(SeqCst) && remove(holds).is_some()) {
            return;
        }
        let lock = NumberLock::take();
        let was_last_to_hold_duplicate = Shard::own().change(|holds| {
            remove(holds);
            self.is_duplicate.load(SeqCst) && holds.find(&(true, self.fd())).is_null()
        });
        if was_last_to_hold_duplicate {
            DUPLICATES.fetch_sub(1, SeqCst);
            // SAFETY: the duplicate is ours.
            lock.close(unsafe { OwnedFd::from_raw_fd(self.fd()) });
        }
    }

    /// Records that the call will use no number that it has read, so that a `close` need not wait for it.
    pub(crate) fn stop_using(&self) {
        self.is_awake.store(false, Release);
    }

    /// Runs `park`. From its end until the next, the call may use any number that it reads.
    pub(crate) fn parking<T>(&self, park: impl FnOnce() -> T) -> T {
        self.stop_using();
        let parked = park();
        // Either `move_off` sees this, or the call sees the new number.
        self.is_awake.store(true, SeqCst);
        parked
    }

    /// Waits until the call cannot be about to use a number that it has read earlier. One that outlasts
    /// the wait is blocked in Linux, where it has its file.
    fn await_park(&self) {
        wait_briefly(|| {
            !self.is_awake.load(SeqCst) || self.thread.load(Relaxed) == thread_number()
        });
    }

    /// Ends the call's park, or else its next one, as if the descriptor were ready.
    pub(crate) fn wake(&self) {
        self.moved.store(true, SeqCst);
        self.registration.wake();
    }
}

/// Gives the holds on `fd` one new duplicate, or -1, and wakes their calls.
fn move_off(holds: &mut RBTree<ByDescriptor>, fd: c_int, is_duplicate: bool) {
    let mut duplicate = None;
    // The descriptor is the tree's key, so a hold must be out of the tree while that changes.
    while let Some(hold) = holds.find_mut(&(is_duplicate, fd)).remove() {
        // SAFETY: it is not negative, and the call fails if it is not open.
        let open = || duplicate_high(unsafe { BorrowedFd::borrow_raw(fd) }).ok();
        let kept = hold
            .keeps_file
            .then(|| *duplicate.get_or_insert_with(|| open().map(IntoRawFd::into_raw_fd)));
        hold.fd.store(kept.flatten().unwrap_or(-1), SeqCst);
        hold.is_duplicate.store(kept.flatten().is_some(), SeqCst);
        hold.await_park();
        hold.wake();
        holds.insert(hold);
    }
    DUPLICATES.fetch_add(duplicate.flatten().is_some().into(), SeqCst);
    if is_duplicate {
        DUPLICATES.fetch_sub(1, SeqCst);
        // SAFETY: the old duplicate is ours. Unlike `close`, this is not a cancellation point.
        unsafe { libc::syscall(libc::SYS_close, fd) };
    }
}

/// The shards that have entries; none if this thread has one locked.
fn searchable_shards() -> impl Iterator<Item = &'static Shard> {
    shards().iter().filter(|shard| shard.occupied.load(SeqCst) && !LOCKING.get())
}

/// Moves parked calls off the numbers in `range`: the `duplicates`, or else the program's.
pub(super) fn move_holds(range: RangeInclusive<c_int>, duplicates: bool) {
    let move_all = |holds: &mut RBTree<ByDescriptor>| {
        while let Some(fd) = first_held(holds, &range, duplicates)
            && fd >= 0
        {
            move_off(holds, fd, duplicates);
        }
    };
    for shard in searchable_shards() {
        inside(|| {
            // The child of a `vfork` closes only its own copy, so its parent's calls stay as they are.
            if shard.change(|holds| first_held(holds, &range, duplicates)).is_some()
                && !sys::is_vfork_child()
            {
                // It is always taken before a shard's lock, and most closes do not need it.
                let _lock = NumberLock::take();
                shard.change(move_all);
            }
        });
    }
}

/// The lowest number in `range` that is a parked call's duplicate.
pub(super) fn first_duplicate_in(range: RangeInclusive<c_int>) -> Option<c_int> {
    if DUPLICATES.load(SeqCst) == 0 {
        return None;
    }
    let search = |shard: &Shard| inside(|| shard.change(|holds| first_held(holds, &range, true)));
    searchable_shards().filter_map(search).min().filter(|_| !sys::is_vfork_child())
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
