//! The tasks of every thread that wait for a lock or a condition, by its address.

use core::cell::{Cell, UnsafeCell};
use core::ffi::c_int;
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use core::task::Waker;
use core::time::Duration;
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

use cokern::kernel::Wait;
use cokern::{Cx, Instant};
use cokern_ffi::context::{Task, inside};
use cokern_ffi::io::{Backoff, fork};
use intrusive_collections::{LinkedList, LinkedListAtomicLink, UnsafeRef, intrusive_adapter};

use crate::interpose::hooked;
use crate::time::Deadline;

const BUCKETS: usize = 256;

pub(super) struct Waiter {
    link: LinkedListAtomicLink,
    address: usize,
    waker: Waker,
    /// Set as it is unlinked: the last thing that another thread touches.
    notified: AtomicBool,
}

intrusive_adapter!(Waiters = UnsafeRef<Waiter>: Waiter { link => LinkedListAtomicLink });

struct Bucket {
    /// The length of the list, which is all that most unlocks look at.
    count: AtomicUsize,
    // `std`'s mutex is a futex, so it does not come back to the hook.
    waiters: Mutex<LinkedList<Waiters>>,
}

struct Table(UnsafeCell<[Bucket; BUCKETS]>);

// SAFETY: a bucket is `Sync`, and the table is replaced only where there is one thread.
unsafe impl Sync for Table {}

static TABLE: Table = Table(UnsafeCell::new([const { Bucket::new() }; BUCKETS]));

thread_local! {
    /// The lock whose release on this thread last woke a waiter.
    static PASSED_ON: Cell<usize> = const { Cell::new(0) };
}

impl Bucket {
    const fn new() -> Self {
        Self { count: AtomicUsize::new(0), waiters: Mutex::new(LinkedList::new(Waiters::NEW)) }
    }

    #[inline]
    fn of(address: usize) -> &'static Self {
        let hash = (address as u32 >> 2).wrapping_mul(0x9E37_79B9) >> 24;
        // SAFETY: see `Table`.
        unsafe { &(*TABLE.0.get())[hash as usize % BUCKETS] }
    }

    fn lock(&self) -> MutexGuard<'_, LinkedList<Waiters>> {
        self.waiters.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Notifies the first waiter for `address`, and returns whether there was one.
    fn notify(&self, address: usize, mut waiters: MutexGuard<'_, LinkedList<Waiters>>) -> bool {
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

/// Wakes the task that has waited longest for `address`, and returns whether there was one.
#[inline]
pub(super) fn notify_one(address: usize) -> bool {
    let bucket = Bucket::of(address);
    bucket.count.load(SeqCst) > 0 && inside(|| bucket.notify(address, bucket.lock()))
}

/// [`pass_on`] for a signal handler. It may fail to, and the waiter then finds out by itself.
pub(super) fn try_pass_on(address: usize) {
    let bucket = Bucket::of(address);
    if bucket.count.load(SeqCst) > 0
        && inside(|| bucket.waiters.try_lock().is_ok_and(|waiters| bucket.notify(address, waiters)))
    {
        PASSED_ON.set(address);
    }
}

#[inline]
pub(super) fn notify_all(address: usize) {
    // Bounded, since the tasks of other threads may be back at once.
    (0..Bucket::of(address).count.load(SeqCst)).all(|_| notify_one(address));
}

/// [`notify_one`] for a lock that has just been released.
#[inline]
pub(super) fn pass_on(address: usize) {
    if notify_one(address) {
        PASSED_ON.set(address);
    }
}

/// [`pass_on`] for a lock that several may hold.
#[inline]
pub(super) fn pass_on_to_all(address: usize) {
    pass_on(address);
    notify_all(address);
}

/// Lets a waiter that has just been woken for `address` go first. Otherwise a task that locks again
/// at once would win every time.
#[inline]
pub(super) fn let_waiter_go_first(task: &Task, address: usize) {
    if PASSED_ON.get() == address {
        PASSED_ON.set(0);
        // The shortest sleep ends after the kernel has collected its wakes.
        let _ = inside(|| task.cx.shield(|| task.cx.sleep(Duration::from_nanos(1))));
    }
}

impl Waiter {
    /// Runs `f` with the calling task in the table, and adds whether it was notified. From inside.
    pub(super) fn enlisted<T>(cx: &Cx, address: usize, f: impl FnOnce(&Self) -> T) -> (T, bool) {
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
        let (generation, value) = (fork::generation(), f(&waiter));
        let mut waiters = bucket.lock();
        let notified = waiter.notified.load(SeqCst);
        if !notified && generation == fork::generation() {
            // SAFETY: it is in the list until it is notified, or a `fork` empties that.
            unsafe { waiters.cursor_mut_from_ptr(&waiter) }.remove();
            bucket.count.fetch_sub(1, SeqCst);
        }
        (value, notified)
    }

    /// Parks until it is notified, and returns true, or until `until`.
    pub(super) fn park(&self, cx: &Cx, name: &'static str, until: Instant) -> bool {
        let wait = Wait::new(name).until(until).external().uncancellable();
        cx.park_until(&wait, || self.notified.load(SeqCst).then_some(())).is_ok()
    }
}

/// The result of a try. A loop of tries that fail must let the lock's holder run.
#[inline]
pub(super) fn tried(result: c_int) -> c_int {
    if result == libc::EBUSY {
        hooked("trylock", |_| Ok(()));
    }
    result
}

/// Repeats `attempt` until it gives anything but `EBUSY`. A bad deadline counts only if it waits.
///
/// It also tries at growing intervals, for releases that no hook sees: those of other processes,
/// and the one inside a thread's `pthread_cond_wait`.
#[inline]
pub(super) fn acquire(
    task: &Task,
    name: &'static str,
    address: usize,
    deadline: Result<Deadline, c_int>,
    mut attempt: impl FnMut() -> c_int,
) -> c_int {
    match (attempt(), deadline) {
        (libc::EBUSY, Ok(deadline)) => {
            inside(|| contend(&task.cx, name, address, deadline, &mut attempt))
        }
        (libc::EBUSY, Err(result)) | (result, _) => result,
    }
}

#[cold]
fn contend(
    cx: &Cx,
    name: &'static str,
    address: usize,
    deadline: Deadline,
    attempt: &mut dyn FnMut() -> c_int,
) -> c_int {
    let mut until_notified = |waiter: &Waiter| {
        let mut backoff = Backoff::default();
        loop {
            match (attempt(), deadline.pending(cx)) {
                (libc::EBUSY, None) => return Some(libc::ETIMEDOUT),
                (libc::EBUSY, Some(end)) if waiter.park(cx, name, end.min(backoff.next(cx))) => {
                    return None;
                }
                (libc::EBUSY, _) => {}
                (result, _) => return Some(result),
            }
        }
    };
    loop {
        if let (Some(result), notified) = Waiter::enlisted(cx, address, &mut until_notified) {
            if notified {
                notify_one(address);
            }
            return result;
        }
    }
}
