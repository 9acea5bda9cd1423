//! The memory of a kernel, and when its parts are dropped.
//!
//! 1. The `Kernel` goes: the poller, the listener and the policy are dropped.
//! 2. The last [`Handle`] goes: the scheduler, the backend's sockets and the machine are dropped.
//! 3. The last control block that has made a waker goes, on any thread: the inbox is dropped, and
//!    the memory is freed.

#![allow(unsafe_code)]

use core::cell::RefCell;
use core::mem::{ManuallyDrop, offset_of};
use core::ptr::NonNull;

use super::{Scheduler, Settings};
use crate::base::{unwind, usage};
use crate::kernel::block::{Inbox, Task, TaskPtr};
use crate::poller::Poller;

/// Only ever used through raw pointers, since other threads reach the inbox while the rest changes.
#[repr(C)]
pub(in crate::kernel) struct KernelMemory<P> {
    scheduler: ManuallyDrop<Scheduler>,
    inbox: Inbox,
    poller: RefCell<P>,
}

/// The same for every `P`, since the poller comes last.
const INBOX_OFFSET: usize = offset_of!(KernelMemory<()>, inbox);

impl<P> KernelMemory<P> {
    /// Puts a [blank](Scheduler::blank) scheduler in unused memory.
    ///
    /// # Safety
    /// `memory` is valid for writes.
    pub(in crate::kernel) const unsafe fn clear(memory: *mut Self) {
        // SAFETY: as the caller promises.
        unsafe { (&raw mut (*memory).scheduler).write(ManuallyDrop::new(Scheduler::blank())) }
    }

    /// Makes a kernel, and returns the first handle to it and where its poller is.
    ///
    /// # Safety
    /// `memory` is [clear](Self::clear), and is ours until `free` gets its inbox, on any thread.
    #[inline(always)]
    pub(in crate::kernel) unsafe fn open(
        memory: NonNull<Self>,
        poller: P,
        settings: Settings,
        free: unsafe fn(NonNull<Inbox>),
    ) -> (Handle, NonNull<RefCell<P>>)
    where
        P: Poller + 'static,
    {
        let (raw, inbox) = (memory.as_ptr(), Inbox::new(poller.waker(), free));
        // SAFETY: as the caller promises. The scheduler comes first.
        unsafe {
            let scheduler = &mut *(*raw).scheduler;
            scheduler.configure(&poller, settings);
            let place = NonNull::new_unchecked(&raw mut (*raw).poller);
            place.write(RefCell::new(poller));
            (&raw mut (*raw).inbox).write(inbox);
            scheduler.attach(memory.cast(), place);
            (scheduler.handle(), place)
        }
    }

    /// # Safety
    /// `inbox` is that of a kernel with a poller `P`.
    #[inline(always)]
    pub(in crate::kernel) unsafe fn of(inbox: NonNull<Inbox>) -> NonNull<Self> {
        // SAFETY: as the caller promises.
        unsafe { inbox.byte_sub(INBOX_OFFSET).cast() }
    }
}

/// A counted reference to a scheduler, which cannot leave its thread.
#[derive(PartialEq, Eq)]
pub(in crate::kernel) struct Handle(NonNull<Scheduler>);

impl Handle {
    /// One that is not counted, to lend to `task`'s code (invariant 7).
    #[inline]
    pub(in crate::kernel) fn uncounted(task: TaskPtr) -> ManuallyDrop<Self> {
        // SAFETY: a task's scheduler is attached.
        ManuallyDrop::new(Self(unsafe { NonNull::new_unchecked(task.scheduler().memory) }))
    }

    #[inline(always)]
    pub(in crate::kernel) fn scheduler(&self) -> &Scheduler {
        // SAFETY: invariant 7.
        unsafe { self.0.as_ref() }
    }
}

impl Clone for Handle {
    #[inline]
    fn clone(&self) -> Self {
        self.scheduler().handle()
    }
}

impl Drop for Handle {
    #[inline]
    fn drop(&mut self) {
        #[cold]
        fn tear_down(scheduler: NonNull<Scheduler>) {
            // SAFETY: without a handle, nothing reaches the scheduler, which holds the inbox.
            unsafe {
                scheduler.drop_in_place();
                Inbox::release(scheduler.byte_add(INBOX_OFFSET).cast());
            }
        }
        let handles = &self.scheduler().handles;
        handles.update(|count| count - 1);
        if usage::TEAR_DOWN.possible() && handles.get() == 0 {
            tear_down(self.0);
        }
    }
}

impl Scheduler {
    #[inline]
    pub(super) fn handle(&self) -> Handle {
        let Some(handles) = self.handles.get().checked_add(1) else {
            unwind::abort(&"too many clones of a `Cx` were leaked");
        };
        self.handles.set(handles);
        // SAFETY: a scheduler is attached before anything else reaches it.
        Handle(unsafe { NonNull::new_unchecked(self.memory) })
    }

    #[inline(always)]
    pub(super) fn inbox_pointer(&self) -> NonNull<Inbox> {
        // SAFETY: as in `handle`.
        unsafe { NonNull::new_unchecked(self.memory).byte_add(INBOX_OFFSET).cast() }
    }

    #[inline(always)]
    pub(in crate::kernel) fn inbox(&self) -> &Inbox {
        // SAFETY: the scheduler holds it.
        unsafe { self.inbox_pointer().as_ref() }
    }
}

impl Task {
    /// Not once the task has ended and its handle is gone.
    #[inline(always)]
    pub(crate) fn scheduler(&self) -> &Scheduler {
        // SAFETY: invariant 7; a join handle has a `Handle` too.
        unsafe { KernelMemory::<()>::of(self.inbox()).cast().as_ref() }
    }
}
