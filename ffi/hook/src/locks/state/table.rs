//! The tasks of every thread that wait for a lock or a condition, by its address.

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
    /// Set as it is unlinked: the last thing that another thread touches.
    notified: AtomicBool,
}

intrusive_adapter!(Waiters = UnsafeRef<Waiter>: Waiter { link => LinkedListAtomicLink });

pub(crate) struct Bucket {
    /// The length of the list, which is all that most unlocks look at.
    count: AtomicUsize,
    // `std`'s mutex is a futex, so it does not come back to the hook.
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

/// In the child of a `fork` the waiters are gone, and so is any thread that had a bucket locked.
extern "C" fn clear() {
    // SAFETY: the child has one thread, which is not in the table.
    unsafe { TABLE.0.get().write([const { Bucket::new() }; BUCKETS]) };
}

impl Waiter {
    /// Runs `f` with the calling task in the table, and adds whether it was notified. From inside.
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

    /// Parks until it is notified, and returns true, or until `until`.
    pub(crate) fn park(&self, cx: &Cx, name: &'static str, until: Instant) -> bool {
        let wait = Wait::new(name).until(until).external().uncancellable();
        cx.park_until(&wait, || self.notified.load(SeqCst).then_some(())).is_ok()
    }
}
