//! The tasks that have started on each thread, so that `pthread_cancel` and a signal handler's
//! `longjmp` can find them.

#![allow(unsafe_code)]

use core::cell::{Cell, UnsafeCell};
use core::mem::ManuallyDrop;
use core::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicPtr};
use core::task::Waker;
use core::{iter, ptr};
use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use cokern_ffi::context::inside;
use libc::pthread_t;

use super::record::Owned;

type Link = *mut Owned<'static>;

/// Its list is written out here because a signal handler must be able to walk it at any moment. Each
/// change takes effect with one store to a forward link.
struct Thread {
    is_cancelled: AtomicBool,
    oldest: AtomicPtr<Owned<'static>>,
    /// Locked for each change, and by other threads as they walk the list.
    newest: Mutex<Link>,
}

impl Thread {
    /// # Safety
    /// No task leaves while the result is in use.
    unsafe fn tasks<'a>(&self) -> impl Iterator<Item = &'a Owned<'a>> {
        // SAFETY: as the caller promises.
        let follow = |link: &AtomicPtr<Owned<'static>>| unsafe {
            link.load(Acquire).cast::<Owned<'a>>().as_ref()
        };
        iter::successors(follow(&self.oldest), move |task| follow(&task.newer))
    }

    /// The forward link of `task`, or the list's start for null.
    ///
    /// # Safety
    /// `task` is null or in the list.
    unsafe fn link_after(&self, task: Link) -> &AtomicPtr<Owned<'static>> {
        // SAFETY: as the caller promises.
        unsafe { task.as_ref() }.map_or(&self.oldest, |task| &task.newer)
    }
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
        let (oldest, newest) = (AtomicPtr::new(ptr::null_mut()), Mutex::new(ptr::null_mut()));
        ManuallyDrop::new(Thread { is_cancelled: AtomicBool::new(false), oldest, newest })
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
        // SAFETY: none leaves while we have the lock.
        let (_list, tasks) = (lock(&thread.newest), unsafe { thread.tasks() });
        thread.is_cancelled.store(true, SeqCst);
        tasks
            .inspect(|task| task.diversion.is_thread_cancelled.store(true, SeqCst))
            .map(|task| task.waker.clone())
            .collect()
    });
    inside(|| wakers.into_iter().for_each(Waker::wake));
}

/// Spares the tasks that start from now on, since the thread itself is about to act on it.
pub(crate) fn forget_cancellation() {
    THREAD.with(|thread| thread.is_cancelled.store(false, SeqCst));
}

/// The oldest of this thread's tasks that `matches`. Safe in a signal handler.
///
/// # Safety
/// The result is not used once a task has run.
pub(crate) unsafe fn find<'a>(matches: impl Fn(&Owned<'_>) -> bool) -> Option<&'a Owned<'a>> {
    // SAFETY: as the caller promises.
    THREAD.with(|thread| unsafe { thread.tasks() }.find(|task| matches(task)))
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
        thread.oldest.store(ptr::null_mut(), Release);
        thread.newest.try_lock().into_iter().for_each(|mut newest| *newest = ptr::null_mut());
    });
    COUNT.set(0);
    IS_LISTED.set(false);
}

/// # Safety
/// The caller is inside, and `task` stays in place until [`leave`].
pub(crate) unsafe fn enter(task: &Owned<'_>) {
    COUNT.set(COUNT.get() + 1);
    THREAD.with(|thread| {
        let (mut newest, own) = (lock(&thread.newest), ptr::from_ref(task).cast_mut().cast());
        task.older.set(core::mem::replace(&mut newest, own));
        // SAFETY: that one is in the list.
        unsafe { thread.link_after(task.older.get()) }.store(own, Release);
        if thread.is_cancelled.load(SeqCst) {
            task.diversion.is_thread_cancelled.store(true, SeqCst);
        }
    });
}

/// # Safety
/// The caller is inside, and `task` has entered.
pub(crate) unsafe fn leave(task: &Owned<'_>) {
    COUNT.set(COUNT.get() - 1);
    // SAFETY: its neighbours are in the list.
    THREAD.with(|thread| unsafe {
        let (mut newest, older, newer) =
            (lock(&thread.newest), task.older.get(), task.newer.load(Acquire));
        thread.link_after(older).store(newer, Release);
        match newer.as_ref() {
            Some(newer) => newer.older.set(older),
            None => *newest = older,
        }
    });
}
