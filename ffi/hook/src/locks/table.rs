//! The tasks, on all threads, that wait for something at an address.

#![allow(unsafe_code)]

use core::cell::{Cell, UnsafeCell};
use core::ptr;
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst, compiler_fence, fence};
use core::task::Waker;
use std::sync::{Mutex, PoisonError, TryLockError};

use cokern::Instant;
use cokern_ffi::context::inside;
use cokern_ffi::io::Call;
use cokern_ffi::status::Result;
use cokern_ffi::sys;
use intrusive_collections::{
    Bound, KeyAdapter, RBTree, RBTreeAtomicLink, UnsafeRef, intrusive_adapter,
};

const BUCKETS: usize = 256;

/// A waiter is woken only by a notification that shares one of its bits. Only futexes use fewer.
pub(super) const ALL_BITS: u32 = u32::MAX;

pub(super) struct Waiter {
    link: RBTreeAtomicLink,
    address: usize,
    bits: u32,
    waker: Waker,
    /// Set when it is removed from the tree. Its task may then free it, so the notifier must not
    /// touch it afterwards.
    notified: AtomicBool,
}

intrusive_adapter!(ByAddress = UnsafeRef<Waiter>: Waiter { link => RBTreeAtomicLink });

impl KeyAdapter<'_> for ByAddress {
    type Key = usize;

    fn get_key(&self, waiter: &Waiter) -> usize {
        waiter.address
    }
}

/// Those for one address are in order of arrival.
type Waiters = RBTree<ByAddress>;

#[repr(align(64))]
struct Bucket {
    /// The number of waiters, so that most unlocks need not lock the bucket.
    count: AtomicUsize,
    /// How many threads are in a call that releases a lock of this bucket, where no hook sees it.
    hidden_releases: AtomicUsize,
    /// A signal handler could not get the lock, so its holder must wake everyone.
    is_overdue: AtomicBool,
    waiters: Mutex<Waiters>,
}

struct Table(UnsafeCell<[Bucket; BUCKETS]>);

// SAFETY: a bucket is `Sync`, and the table is replaced only where there is one thread.
unsafe impl Sync for Table {}

static TABLE: Table = Table(UnsafeCell::new([const { Bucket::new() }; BUCKETS]));

thread_local!(static HOLDS_BUCKET: Cell<bool> = const { Cell::new(false) });

impl Bucket {
    const fn new() -> Self {
        Self {
            count: AtomicUsize::new(0),
            hidden_releases: AtomicUsize::new(0),
            is_overdue: AtomicBool::new(false),
            waiters: Mutex::new(RBTree::new(ByAddress::NEW)),
        }
    }

    #[inline]
    fn of(address: usize) -> &'static Self {
        let hash = (address as u32 >> 2).wrapping_mul(0x9E37_79B9) >> 24;
        // SAFETY: see `Table`.
        unsafe { &(*TABLE.0.get())[hash as usize % BUCKETS] }
    }

    /// Calls `f` under the lock. It gives up where the holder might never go on: in a signal handler
    /// that has interrupted this, and in a fork handler that runs before the table is emptied.
    fn lock<T>(&self, f: impl FnOnce(&mut Waiters) -> T) -> Option<T> {
        let is_nested = HOLDS_BUCKET.replace(true);
        compiler_fence(SeqCst);
        let value = match self.waiters.try_lock() {
            Ok(mut waiters) => Some(f(&mut waiters)),
            Err(TryLockError::WouldBlock) if is_nested || sys::is_vfork_child() => None,
            Err(error) => {
                drop(error);
                Some(f(&mut self.waiters.lock().unwrap_or_else(PoisonError::into_inner)))
            }
        };
        compiler_fence(SeqCst);
        HOLDS_BUCKET.set(is_nested);
        if value.is_some() && has_flag(&self.is_overdue) {
            self.wake_everyone();
        }
        value
    }

    /// Every kind of waiter can stand a wake that was not for it.
    #[cold]
    fn wake_everyone(&self) {
        self.is_overdue.store(false, SeqCst);
        for _ in 0..self.count.load(SeqCst) {
            self.wake(|waiters| waiters.front_mut().remove());
        }
    }

    /// Wakes the waiter that `remove` takes out, and returns whether there was one.
    fn wake(&self, remove: impl Fn(&mut Waiters) -> Option<UnsafeRef<Waiter>>) -> bool {
        let take = |waiters: &mut Waiters| {
            let waiter = remove(waiters)?;
            let waker = waiter.waker.clone();
            self.count.fetch_sub(1, SeqCst);
            waiter.notified.store(true, SeqCst);
            Some(waker)
        };
        let taken = self.lock(take).or_else(|| {
            self.is_overdue.store(true, SeqCst);
            // The holder may have left before it could see that.
            self.lock(take)
        });
        // Outside the lock, since a poller's waker may take locks of the program's.
        taken.flatten().map(Waker::wake).is_some()
    }
}

/// Orders the caller's last release of a lock before its next load. On x86 the release has done so.
#[inline(always)]
fn after_release() {
    if cfg!(not(any(target_arch = "x86_64", target_arch = "x86"))) {
        fence(SeqCst);
    }
}

fn has_flag(flag: &AtomicBool) -> bool {
    after_release();
    flag.load(SeqCst)
}

/// At least the number of tasks that wait for `address`, which the caller has just released.
#[inline]
pub(super) fn most_waiters(address: usize) -> usize {
    after_release();
    Bucket::of(address).count.load(SeqCst)
}

/// Whether a task waits for `address`.
#[inline]
pub(crate) fn has_waiter(address: usize) -> bool {
    let look = |waiters: &mut Waiters| !waiters.find(&address).is_null();
    most_waiters(address) > 0 && inside(|| Bucket::of(address).lock(look)) == Some(true)
}

/// Wakes the task that has waited longest for `address` and one of `bits`, and returns whether there
/// was one. Safe in a signal handler.
#[inline(never)]
pub(super) fn notify(address: usize, bits: u32) -> bool {
    let remove = |waiters: &mut Waiters| {
        let mut cursor = waiters.lower_bound_mut(Bound::Included(&address));
        while cursor.get().filter(|waiter| waiter.address == address)?.bits & bits == 0 {
            cursor.move_next();
        }
        cursor.remove()
    };
    inside(|| Bucket::of(address).wake(remove))
}

/// Whether `address` is one of the table's own locks, for which no task parks.
pub(super) fn is_own(address: usize) -> bool {
    address.wrapping_sub(TABLE.0.get().addr()) < size_of::<Table>()
}

/// Counts the threads that may release the lock at `address` unseen. It also counts for other locks.
pub(super) fn hidden_releases(address: usize) -> &'static AtomicUsize {
    &Bucket::of(address).hidden_releases
}

/// Empties the table in the child of a `fork`. It is overwritten, not locked: a thread that no
/// longer exists may have held a lock.
///
/// # Safety
/// This is such a child, whose one thread has no bucket locked.
pub(crate) unsafe fn forget_waiters() {
    // SAFETY: as the caller promises.
    unsafe { TABLE.0.get().write([const { Bucket::new() }; BUCKETS]) };
}

/// Where a waiter joins those for its address.
#[derive(Clone, Copy)]
pub(super) enum Place {
    First,
    Last,
}

impl Waiter {
    /// Runs `f` with the task of `call` queued. Returns its result, and whether the task was notified.
    pub(super) fn while_queued<T>(
        call: &Call<'_>,
        (address, bits): (usize, u32),
        place: Place,
        f: impl FnOnce(&Self) -> T,
    ) -> (T, bool) {
        let waker = call.cx().waker().expect("the caller is a task");
        let (link, notified) = (RBTreeAtomicLink::new(), AtomicBool::new(false));
        let (waiter, bucket) = (Self { link, address, bits, waker, notified }, Bucket::of(address));
        // SAFETY: it leaves the tree below, and a panic in a hook stops the program.
        let entry = unsafe { UnsafeRef::from_raw(&waiter) };
        bucket.count.fetch_add(1, SeqCst);
        let queued = bucket.lock(|waiters| match place {
            Place::First => waiters.lower_bound_mut(Bound::Included(&address)).insert_before(entry),
            Place::Last => _ = waiters.insert(entry),
        });
        assert!(queued.is_some(), "the child of a vfork cannot wait for a lock");
        fence(SeqCst);
        let (origin, value) = (sys::origin(), f(&waiter));
        let leave = |waiters: &mut Waiters| {
            let notified = waiter.is_notified();
            if !notified && origin.check().is_ok() {
                // SAFETY: it is in the tree until it is notified, or a `fork` empties that.
                unsafe { waiters.cursor_mut_from_ptr(&waiter) }.remove();
                bucket.count.fetch_sub(1, SeqCst);
            }
            notified
        };
        (value, waiter.is_notified() || bucket.lock(leave) == Some(true))
    }

    fn is_notified(&self) -> bool {
        self.notified.load(SeqCst)
    }

    /// Whether no other task has waited longer for its address.
    pub(super) fn is_first(&self) -> bool {
        let look = |waiters: &mut Waiters| {
            let first = waiters.lower_bound(Bound::Included(&self.address));
            first.get().is_some_and(|first| ptr::eq(first, self))
        };
        Bucket::of(self.address).lock(look) == Some(true)
    }

    /// Parks the task. Returns true once it is notified, and false at `until`.
    ///
    /// # Errors
    /// `EINTR` if the call is interrupted.
    pub(super) fn park(&self, call: &Call<'_>, until: Instant) -> Result<bool> {
        call.park_until(until, false, || self.is_notified())
    }
}
