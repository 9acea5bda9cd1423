//! The one way in from outside: threads, interrupts and wakers all push onto a lock-free stack of
//! control blocks, which the loop takes whole.

#![allow(unsafe_code)]

use core::ptr::{self, NonNull};
use core::task::Waker;

use super::{Task, TaskPtr, TaskWaker};
use crate::base::atomic::{self, AtomicPtr, AtomicUsize, Ordering};
use crate::base::{unwind, usage};

/// The inbox is empty, and whoever fills it must wake the poller.
const ASLEEP: *mut Task = ptr::without_provenance_mut(1);
/// The kernel is gone.
const CLOSED: *mut Task = ptr::without_provenance_mut(2);

const QUEUED: usize = 1;
/// Only a waker can end the task's wait, so it has to hear when the last one goes.
const WAKE_ON_LAST_DROP: usize = 2;
const REFERENCE: usize = 4;

/// The state of such a task when it has one waker.
const LAST_WAKER: usize = WAKE_ON_LAST_DROP | (2 * REFERENCE);

/// See [`Remote::try_drop_waker`].
pub(super) enum Dropped {
    Done,
    LastReference,
    MustWake,
}

/// The part of a control block that other threads use.
pub(super) struct Remote {
    /// `QUEUED` and `WAKE_ON_LAST_DROP`, plus a `REFERENCE` for each waker and one for the kernel and the join handle
    /// together. The control block is released when this is zero.
    state: AtomicUsize,
    next: AtomicPtr<Task>,
}

impl Remote {
    #[inline]
    pub(super) fn new() -> Self {
        Self { state: AtomicUsize::new(REFERENCE), next: AtomicPtr::new(ptr::null_mut()) }
    }

    /// # Safety
    /// The caller has a reference for all of `'a`.
    pub(super) unsafe fn of<'a>(task: NonNull<Task>) -> &'a Self {
        // SAFETY: as the caller promises.
        unsafe { &(*task.as_ptr()).remote }
    }

    pub(super) fn add_reference(&self) {
        if atomic::add(&self.state, REFERENCE, Ordering::Relaxed) > isize::MAX as usize {
            unwind::abort(&"too many wakers were leaked");
        }
    }

    /// Whether a waker exists. If so, dropping the last one wakes the task from now on.
    pub(super) fn wake_on_last_drop(&self) -> bool {
        let mark = |state| (state != REFERENCE).then_some(state | WAKE_ON_LAST_DROP);
        self.state.fetch_update(Ordering::Relaxed, Ordering::Relaxed, mark).is_ok()
    }

    pub(super) fn ignore_last_drop(&self) {
        self.state.fetch_and(!WAKE_ON_LAST_DROP, Ordering::Relaxed);
    }

    /// Gives up a waker's reference, unless that has to wake the task or is the last reference of
    /// all.
    ///
    /// # Safety
    /// The caller has a reference, and no longer if this returns [`Dropped::Done`].
    pub(super) unsafe fn try_drop_waker(task: NonNull<Task>) -> Dropped {
        // SAFETY: as the caller promises. Only the atomic is borrowed, since the rest may be freed.
        let state = unsafe { &(*task.as_ptr()).remote.state };
        let less = |state| (state != LAST_WAKER && state != REFERENCE).then(|| state - REFERENCE);
        match state.fetch_update(Ordering::Release, Ordering::Relaxed, less) {
            Ok(_) => Dropped::Done,
            Err(REFERENCE) => Dropped::LastReference,
            Err(_) => Dropped::MustWake,
        }
    }

    /// Whether that was the last.
    ///
    /// # Safety
    /// The caller has a reference, and gives it up.
    pub(super) unsafe fn drop_reference(task: NonNull<Task>) -> bool {
        // SAFETY: as the caller promises. Only the atomic is borrowed, since the rest may be freed.
        unsafe { atomic::release(&raw const (*task.as_ptr()).remote.state, REFERENCE) }
    }
}

/// The part of a kernel that other threads use. It keeps the kernel's memory from being freed.
pub(crate) struct Inbox {
    /// One for the scheduler, and one for each control block that has made a waker.
    holders: AtomicUsize,
    newest: AtomicPtr<Task>,
    /// The poller's waker.
    notifier: Waker,
    /// Frees the kernel's memory, and drops nothing.
    free: unsafe fn(NonNull<Self>),
}

impl Inbox {
    #[inline]
    pub(in crate::kernel) fn new(notifier: Waker, free: unsafe fn(NonNull<Self>)) -> Self {
        Self {
            holders: AtomicUsize::new(1),
            newest: AtomicPtr::new(ptr::null_mut()),
            notifier,
            free,
        }
    }

    #[inline(always)]
    pub(super) fn hold(&self) {
        // Each holder takes memory, so the count cannot overflow.
        atomic::add(&self.holders, 1, Ordering::Relaxed);
    }

    /// # Safety
    /// The caller is a holder, and is done.
    #[inline(always)]
    pub(in crate::kernel) unsafe fn release(inbox: NonNull<Self>) {
        // SAFETY: as the caller promises; the last holder is alone.
        unsafe {
            let is_last = atomic::release(&raw const (*inbox.as_ptr()).holders, 1);
            if is_last && usage::TEAR_DOWN.possible() {
                // The waker's destructor is user code, which may want the memory again.
                let Self { notifier: _dropped_last, free, .. } = inbox.read();
                free(inbox);
            }
        }
    }

    pub(in crate::kernel) fn notifier(&self) -> &Waker {
        &self.notifier
    }

    /// Asks the loop to wake `task`.
    ///
    /// # Safety
    /// `task` belongs to this inbox's kernel, and the caller has a reference to it.
    pub(super) unsafe fn post(&self, task: NonNull<Task>) {
        // SAFETY: as the caller promises.
        let remote = unsafe { Remote::of(task) };
        // Release, for the loop to see what led to this wake even if the task is queued already.
        // Acquire, so that the loop has read `next` before it is written again.
        if atomic::set_bits(&remote.state, QUEUED) & QUEUED == 0 && !self.push(task, remote) {
            atomic::add(&remote.state, QUEUED.wrapping_neg(), Ordering::Release);
        }
    }

    /// Drops the last waker's reference and sets `QUEUED` in one step, so that the woken task sees
    /// that no waker is left. Returns false, with the reference still the caller's, if it cannot.
    ///
    /// # Safety
    /// As for [`Inbox::post`]. Something other than the task keeps the inbox alive.
    pub(super) unsafe fn post_last(&self, task: NonNull<Task>) -> bool {
        // SAFETY: the reference keeps it alive, and then `QUEUED` until it is pushed.
        let remote = unsafe { Remote::of(task) };
        let traded = remote.state.compare_exchange(
            LAST_WAKER,
            REFERENCE | QUEUED,
            Ordering::AcqRel,
            Ordering::Relaxed,
        );
        traded.is_ok()
            && (self.push(task, remote) || {
                remote.state.fetch_add(REFERENCE - QUEUED, Ordering::Relaxed);
                false
            })
    }

    /// Adds a task whose `QUEUED` the caller has set. Fails if the kernel is gone.
    #[inline(always)]
    fn push(&self, task: NonNull<Task>, remote: &Remote) -> bool {
        // Not `fetch_update`, which costs firmware flash once it has two callers.
        let mut newest = self.newest.load(Ordering::Relaxed);
        while newest != CLOSED {
            remote.next.store(newest, Ordering::Relaxed);
            match self.newest.compare_exchange_weak(
                newest,
                task.as_ptr(),
                Ordering::Release,
                Ordering::Relaxed,
            ) {
                Ok(_) => break,
                Err(actual) => newest = actual,
            }
        }
        if newest == ASLEEP {
            self.notify();
        }
        newest != CLOSED
    }

    /// Uses the poller's waker. Its panic ends here, once the panic hook has reported it: the caller
    /// is any code that happened to wake a task, and may be in no state to unwind.
    #[inline]
    pub(in crate::kernel) fn notify(&self) {
        unwind::discard(unwind::catch(|| self.notifier.wake_by_ref()));
    }

    /// Makes the next `post` use the poller's waker. Returns false if a post is already waiting.
    pub(in crate::kernel) fn try_mark_asleep(&self) -> bool {
        let (Ok(before) | Err(before)) = self.newest.compare_exchange(
            ptr::null_mut(),
            ASLEEP,
            Ordering::Relaxed,
            Ordering::Relaxed,
        );
        before <= ASLEEP
    }

    #[inline]
    pub(in crate::kernel) fn has_posts(&self) -> bool {
        self.newest.load(Ordering::Relaxed) > CLOSED
    }

    /// Passes each posted task to `receive`, oldest first. Such a task may have finished.
    ///
    /// # Safety
    /// The caller is the scheduler, and keeps only tasks that have not.
    #[inline]
    pub(in crate::kernel) unsafe fn drain(&self, close: bool, receive: &mut dyn FnMut(TaskPtr)) {
        if close || !self.newest.load(Ordering::Relaxed).is_null() {
            self.take_all(if close { CLOSED } else { ptr::null_mut() }, receive);
        }
    }

    fn take_all(&self, empty: *mut Task, receive: &mut dyn FnMut(TaskPtr)) {
        // The stack has the newest first, so it is reversed.
        let posted =
            |task: *mut Task| NonNull::new(task).filter(|_| task != ASLEEP && task != CLOSED);
        let (mut newest, mut oldest) =
            (self.newest.swap(empty, Ordering::Acquire), ptr::null_mut());
        while let Some(task) = posted(newest) {
            // SAFETY: `QUEUED` keeps it alive, and keeps others away from `next`.
            let next = &unsafe { Remote::of(task) }.next;
            newest = next.load(Ordering::Relaxed);
            next.store(oldest, Ordering::Relaxed);
            oldest = task.as_ptr();
        }
        while let Some(task) = posted(oldest) {
            // SAFETY: as above. `QUEUED` is traded for a reference, which the waker then gives up.
            unsafe {
                let remote = Remote::of(task);
                oldest = remote.next.load(Ordering::Relaxed);
                atomic::add(&remote.state, REFERENCE - QUEUED, Ordering::AcqRel);
                receive(TaskPtr::from_raw(task));
                drop(TaskWaker::from_raw(task));
            }
        }
    }
}
