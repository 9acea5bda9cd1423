//! The tasks that have started on each thread, so that `pthread_cancel` and a signal handler's
//! `longjmp` can find them.

#![allow(unsafe_code)]

use core::cell::{Cell, UnsafeCell};
use core::mem::ManuallyDrop;
use core::ptr;
use core::sync::atomic::{AtomicBool, Ordering::SeqCst};
use core::task::Waker;
use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use cokern_ffi::context::inside;
use intrusive_collections::{LinkedList, LinkedListLink, UnsafeRef, intrusive_adapter};
use libc::pthread_t;

use super::record::Owned;

intrusive_adapter!(ByArrival = UnsafeRef<Owned<'static>>: Owned<'static> { link => LinkedListLink });

struct Thread {
    is_cancelled: AtomicBool,
    tasks: Mutex<LinkedList<ByArrival>>,
}

/// The threads that have run a kernel of the C API.
struct Threads(UnsafeCell<Mutex<BTreeMap<pthread_t, *const Thread>>>);

// SAFETY: other threads use only atomics and wakers, under the locks. An entry is removed before its
// thread ends, and the map is replaced only where there is one thread.
unsafe impl Sync for Threads {}

static THREADS: Threads = Threads(UnsafeCell::new(Mutex::new(BTreeMap::new())));

/// Removes this thread's entry from [`THREADS`] as it ends.
struct Listing;

thread_local! {
    static THREAD: ManuallyDrop<Thread> = const {
        let tasks = Mutex::new(LinkedList::new(ByArrival::NEW));
        ManuallyDrop::new(Thread { is_cancelled: AtomicBool::new(false), tasks })
    };
    static COUNT: Cell<usize> = const { Cell::new(0) };
    static IS_LISTED: Cell<bool> = const { Cell::new(false) };
    static LISTING: Listing = const { Listing };
}

impl Drop for Listing {
    fn drop(&mut self) {
        // SAFETY: takes nothing.
        inside(|| threads().remove(&unsafe { libc::pthread_self() }));
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn threads() -> MutexGuard<'static, BTreeMap<pthread_t, *const Thread>> {
    // SAFETY: see `Threads`.
    lock(unsafe { &*THREADS.0.get() })
}

/// How many tasks have started on this thread, and not ended.
#[inline]
pub(crate) fn count() -> usize {
    COUNT.get()
}

/// Lets [`cancel`] find this thread.
pub(crate) fn list_thread() {
    if !IS_LISTED.replace(true) {
        // SAFETY: takes nothing.
        let (id, thread) =
            (unsafe { libc::pthread_self() }, THREAD.with(|thread| ptr::from_ref(&**thread)));
        let _ = inside(|| LISTING.try_with(|_| threads().insert(id, thread)));
    }
}

/// Has each task of `thread` act on its cancellation, if it runs any.
pub(crate) fn cancel(thread: pthread_t) {
    let wakers: Vec<_> = inside(|| {
        let threads = threads();
        // SAFETY: see `Threads`.
        let Some(thread) = threads.get(&thread).map(|&thread| unsafe { &*thread }) else {
            return Vec::new();
        };
        let tasks = lock(&thread.tasks);
        thread.is_cancelled.store(true, SeqCst);
        tasks.iter().for_each(|task| task.diversion.is_thread_cancelled.store(true, SeqCst));
        tasks.iter().map(|task| task.waker.clone()).collect()
    });
    inside(|| wakers.into_iter().for_each(Waker::wake));
}

/// Spares the tasks that start from now on, since the thread itself is about to act on it.
pub(crate) fn forget_cancellation() {
    THREAD.with(|thread| thread.is_cancelled.store(false, SeqCst));
}

/// The oldest of this thread's tasks that `matches`. It finds none if the caller is a signal handler
/// that has interrupted a change.
///
/// # Safety
/// The result is not used once a task has run.
pub(crate) unsafe fn find<'a>(matches: impl Fn(&Owned<'_>) -> bool) -> Option<&'a Owned<'a>> {
    THREAD.with(|thread| {
        let tasks = thread.tasks.try_lock().ok()?;
        // SAFETY: a task leaves the list before it ends.
        tasks.iter().find(|task| matches(task)).map(|task| unsafe { &*ptr::from_ref(task).cast() })
    })
}

/// Forgets the other threads and tasks in the child of a `fork`.
///
/// # Safety
/// This is such a child. No task that it has inherited calls [`leave`].
pub(crate) unsafe fn forget_all() {
    // SAFETY: as the caller promises.
    unsafe { THREADS.0.get().write(Mutex::new(BTreeMap::new())) };
    // A thread that no longer exists may have held the lock, in `cancel`.
    THREAD.with(|thread| {
        thread.tasks.try_lock().into_iter().for_each(|mut tasks| tasks.fast_clear())
    });
    COUNT.set(0);
    IS_LISTED.set(false);
}

/// # Safety
/// The caller is inside, and `task` stays in place until [`leave`].
pub(crate) unsafe fn enter(task: &Owned<'_>) {
    COUNT.set(COUNT.get() + 1);
    THREAD.with(|thread| {
        // SAFETY: as the caller promises.
        lock(&thread.tasks).push_back(unsafe { UnsafeRef::from_raw(ptr::from_ref(task).cast()) });
        if thread.is_cancelled.load(SeqCst) {
            task.diversion.is_thread_cancelled.store(true, SeqCst);
        }
    });
}

/// # Safety
/// The caller is inside, and `task` has entered.
pub(crate) unsafe fn leave(task: &Owned<'_>) {
    COUNT.set(COUNT.get() - 1);
    // SAFETY: as the caller promises.
    THREAD.with(|thread| unsafe {
        lock(&thread.tasks).cursor_mut_from_ptr(ptr::from_ref(task).cast()).remove()
    });
}
