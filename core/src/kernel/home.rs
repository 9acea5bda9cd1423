//! The memory of a kernel, and when its parts are dropped.
//!
//! 1. The `Kernel` goes: the poller, the listener and the policy are dropped.
//! 2. The last `Cx` goes: the scheduler and the backend's sockets are dropped.
//! 3. The last control block that has made a waker goes, on any thread: the inbox is dropped, and
//!    the memory is freed.

use core::mem::ManuallyDrop;
use core::ptr::NonNull;

use super::inbox::Inbox;
use super::scheduler::Scheduler;
use crate::base::atomic::{self, AtomicUsize, Ordering};
use crate::base::usage;

/// Only ever used through raw pointers, since other threads reach it while the scheduler changes.
#[repr(C)]
pub(crate) struct Home {
    scheduler: ManuallyDrop<Scheduler>,
    /// One for the scheduler, and one for each control block that has made a waker.
    holders: AtomicUsize,
    inbox: Inbox,
    free: unsafe fn(NonNull<Home>),
}

impl Home {
    /// Puts a [blank](Scheduler::blank) scheduler in unused memory.
    ///
    /// # Safety
    /// `home` is valid for writes.
    pub(super) const unsafe fn clear(home: *mut Self) {
        // SAFETY: as the caller promises.
        unsafe { (&raw mut (*home).scheduler).write(ManuallyDrop::new(Scheduler::blank())) }
    }

    /// Fills in the rest, and lends the scheduler out to be attached. `free` releases the memory,
    /// and drops nothing.
    ///
    /// # Safety
    /// `home` is [clear](Self::clear), and nothing else reaches it during `'a`.
    #[inline(always)]
    pub(super) unsafe fn open<'a>(
        home: NonNull<Self>,
        inbox: Inbox,
        free: unsafe fn(NonNull<Self>),
    ) -> &'a mut Scheduler {
        let home = home.as_ptr();
        // SAFETY: as the caller promises.
        unsafe {
            (&raw mut (*home).holders).write(AtomicUsize::new(1));
            (&raw mut (*home).inbox).write(inbox);
            (&raw mut (*home).free).write(free);
            &mut (*home).scheduler
        }
    }

    /// # Safety
    /// The caller is on the kernel's thread, and a `Cx` exists for all of `'a`.
    #[inline(always)]
    pub(super) unsafe fn scheduler<'a>(home: NonNull<Self>) -> &'a Scheduler {
        // SAFETY: as the caller promises.
        unsafe { &(*home.as_ptr()).scheduler }
    }

    /// # Safety
    /// A holder exists for all of `'a`.
    #[inline]
    pub(super) unsafe fn inbox<'a>(home: NonNull<Self>) -> &'a Inbox {
        // SAFETY: as the caller promises.
        unsafe { &(*home.as_ptr()).inbox }
    }

    /// # Safety
    /// A holder exists.
    pub(super) unsafe fn hold(home: NonNull<Self>) {
        // SAFETY: as the caller promises. Each holder takes memory, so the count cannot overflow.
        unsafe { &(*home.as_ptr()).holders }.fetch_add(1, Ordering::Relaxed);
    }

    /// # Safety
    /// The caller is a holder, and is done.
    #[inline(always)]
    pub(super) unsafe fn release(home: NonNull<Self>) {
        // SAFETY: as the caller promises; the last holder is alone.
        unsafe {
            if atomic::release(&raw const (*home.as_ptr()).holders, 1) {
                if !usage::TEAR_DOWN.possible() {
                    return;
                }
                let (inbox, free) =
                    ((&raw const (*home.as_ptr()).inbox).read(), (*home.as_ptr()).free);
                free(home);
                drop(inbox);
            }
        }
    }

    /// # Safety
    /// The last `Cx` has just gone.
    #[cold]
    pub(super) unsafe fn tear_down(home: NonNull<Self>) {
        // SAFETY: without a `Cx`, nothing reaches the scheduler.
        unsafe {
            ManuallyDrop::drop(&mut (*home.as_ptr()).scheduler);
            Self::release(home);
        }
    }
}
