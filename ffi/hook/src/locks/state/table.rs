//! A hash table of the tasks, on all threads, that wait for a lock or a condition, keyed by its
//! address.

#![allow(unsafe_code)]

use core::cell::UnsafeCell;
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use core::task::Waker;
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

use cokern::kernel::Wait;
use cokern::{Cx, Instant};
use cokern_ffi::sys;
use intrusive_collections::{LinkedList, LinkedListAtomicLink, UnsafeRef, intrusive_adapter};

const BUCKETS: usize = 256;

pub(crate) struct Waiter {
    link: LinkedListAtomicLink,
    address: usize,
    waker: Waker,
    /// Set when it is removed from the list. Its task may then free it, so the notifier must not
    /// touch it afterwards.
    notified: AtomicBool,
}

intrusive_adapter!(Waiters = UnsafeRef<Waiter>: Waiter { link => LinkedListAtomicLink });

pub(crate) struct Bucket {
    /// The length of the list, so that most unlocks need not lock the bucket.
    count: AtomicUsize,
    // `std`'s mutex is a raw futex, so locking it does not re-enter the hook.
    waiters: Mutex<LinkedList<Waiters>>,
}

struct Table(UnsafeCell<[Bucket; BUCKETS]>);

// SAFETY: a bucket is `Sync`, and the table is replaced only where there is one thread.
unsafe impl Sync for Table {}

static TABLE: Table = Table(UnsafeCell::new([const { Bucket::new() }; BUCKETS]));

impl Bucket {
    const fn new() -> Self {
        Self { count: AtomicUsize::new(0), waiters: Mutex::new(LinkedList::new(Waiters::NEW)) }
    }

    #[inline]
    pub(crate) fn of(address: usize) -> &'static Self {
        let hash = (address as u32 >> 2).wrapping_mul(0x9E37_79B9) >> 24;
        // SAFETY: see `Table`.
        unsafe { &(*TABLE.0.get())[hash as usize % BUCKETS] }
    }

    fn lock(&self) -> MutexGuard<'_, LinkedList<Waiters>> {
        self.waiters.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The number of waiters, for any of the addresses that share the bucket.
    #[inline]
    pub(crate) fn count(&self) -> usize {
        self.count.load(SeqCst)
    }

    /// Wakes the first waiter for `address`, and returns whether there was one. Call it inside.
    pub(crate) fn notify(&self, address: usize) -> bool {
        self.notify_in(self.lock(), address)
    }

    /// [`Bucket::notify`], except that it returns false if the bucket is locked.
    pub(crate) fn try_notify(&self, address: usize) -> bool {
        self.waiters.try_lock().is_ok_and(|waiters| self.notify_in(waiters, address))
    }

    fn notify_in(&self, mut waiters: MutexGuard<'_, LinkedList<Waiters>>, address: usize) -> bool {
        let mut cursor = waiters.front_mut();
        while cursor.get().is_some_and(|waiter| waiter.address != address) {
            cursor.move_next();
        }
        let Some(waiter) = cursor.remove() else { return false };
        let waker = waiter.waker.clone();
        self.count.fetch_sub(1, SeqCst);
        waiter.notified.store(true, SeqCst);
        drop(waiters);
        waker.wake();
        true
    }
}

/// Empties the table in the child of a `fork`. It is overwritten, not locked: a thread that no
/// longer exists may have held a lock.
extern "C" fn clear() {
    // SAFETY: the child has one thread, which has no bucket locked.
    unsafe { TABLE.0.get().write([const { Bucket::new() }; BUCKETS]) };
}

impl Waiter {
    /// Runs `f` with the calling task queued for `address`. Returns its result, and whether the
    /// task was notified. Call it inside.
    pub(crate) fn while_queued<T>(
        cx: &Cx,
        address: usize,
        f: impl FnOnce(&Self) -> T,
    ) -> (T, bool) {
        static FORKS: Once = Once::new();
        // SAFETY: `clear` is safe after a fork.
        FORKS.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(clear)) });
        let waker = cx.waker().expect("the caller is a task");
        let waiter = Self {
            link: LinkedListAtomicLink::new(),
            address,
            waker,
            notified: AtomicBool::new(false),
        };
        let bucket = Bucket::of(address);
        bucket.count.fetch_add(1, SeqCst);
        // SAFETY: it leaves the list below, and a panic in a hook stops the program.
        bucket.lock().push_back(unsafe { UnsafeRef::from_raw(&waiter) });
        let (origin, value) = (sys::origin(), f(&waiter));
        let mut waiters = bucket.lock();
        let notified = waiter.notified.load(SeqCst);
        if !notified && origin.check().is_ok() {
            // SAFETY: it is in the list until it is notified, or a `fork` empties that.
            unsafe { waiters.cursor_mut_from_ptr(&waiter) }.remove();
            bucket.count.fetch_sub(1, SeqCst);
        }
        (value, notified)
    }

    /// Parks the task. Returns true once it is notified, and false at `until`.
    pub(crate) fn park(&self, cx: &Cx, name: &'static str, until: Instant) -> bool {
        let wait = Wait::new(name).until(until).external().uncancellable();
        cx.park_until(&wait, || self.notified.load(SeqCst).then_some(())).is_ok()
    }
}
