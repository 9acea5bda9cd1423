//! A task as a `Waker`, and the release of a control block that wakers share.

#![allow(unsafe_code)]

use core::mem::ManuallyDrop;
use core::ptr::NonNull;
use core::task::{RawWaker, RawWakerVTable, Waker};

use super::inbox::{Dropped, Remote};
use super::{Inbox, Task, TaskPtr};
use crate::base::usage;
use crate::stack::Block;

/// A counted reference to a control block, which any thread may use and drop (invariant 8).
pub(crate) struct TaskWaker(NonNull<Task>);

impl TaskPtr {
    #[inline]
    pub(crate) fn waker(self) -> TaskWaker {
        if self.share() {
            // SAFETY: the scheduler holds the inbox.
            unsafe { self.inbox.as_ref() }.hold();
        }
        self.remote.add_reference();
        TaskWaker(self.as_raw())
    }

    /// Runs `wait`, which learns whether a waker exists. Meanwhile, dropping the last wakes the task.
    #[inline(always)]
    pub(in crate::kernel) fn watching_wakers<T>(self, wait: impl FnOnce(bool) -> T) -> T {
        usage::PARKS.note();
        let value = wait(self.remote.wake_on_last_drop());
        self.remote.ignore_last_drop();
        value
    }

    /// Gives up the reference that the kernel and the join handle share. The last gets the block.
    ///
    /// # Safety
    /// Neither uses the task again, and its stack has no live frame.
    #[inline(always)]
    pub(in crate::kernel) unsafe fn release(self) -> Option<Block> {
        let task = self.as_raw();
        // SAFETY: as the caller promises; a block that was never shared has no other reference.
        unsafe {
            if self.is_shared() { drop_reference(task) } else { Some(Block::from_raw(task.cast())) }
        }
    }
}

impl TaskWaker {
    pub(crate) fn wake(&self) {
        crate::base::note_stack_pointer();
        // SAFETY: the reference keeps the control block alive, and that holds the inbox.
        unsafe { (*self.0.as_ptr()).inbox.as_ref().post(self.0) }
    }

    /// Clears `WAKE_ON_LAST_DROP` first, or dropping this waker afterwards would wake the task again.
    fn wake_once(&self) {
        // SAFETY: we have a reference.
        unsafe { Remote::of(self.0) }.ignore_last_drop();
        self.wake();
    }

    /// Drops it. A task that waits for nothing but its wakers hears when the last has gone.
    pub(crate) fn drop_and_wake_if_last(self) {
        let this = ManuallyDrop::new(self);
        // SAFETY: each way out gives the reference up once. The extra hold keeps the inbox alive
        // after that, when the task may end and be released at any moment.
        unsafe {
            let inbox = (*this.0.as_ptr()).inbox;
            loop {
                match Remote::try_drop_waker(this.0) {
                    Dropped::Done => return,
                    Dropped::LastReference => return drop(ManuallyDrop::into_inner(this)),
                    Dropped::MustWake => inbox.as_ref().hold(),
                }
                let posted = inbox.as_ref().post_last(this.0);
                Inbox::release(inbox);
                if posted {
                    return;
                }
            }
        }
    }

    /// # Safety
    /// The caller has a reference to `task`, which this takes over.
    pub(super) unsafe fn from_raw(task: NonNull<Task>) -> Self {
        Self(task)
    }

    /// # Safety
    /// `data` is that of a waker with our table, whose reference this takes over.
    unsafe fn from_data(data: *const ()) -> Self {
        // SAFETY: such data is a control block.
        Self(unsafe { NonNull::new_unchecked(data.cast_mut().cast()) })
    }
}

impl Drop for TaskWaker {
    #[cfg_attr(bare_metal, inline(never))]
    fn drop(&mut self) {
        // SAFETY: we have a reference.
        drop(unsafe { drop_reference(self.0) });
    }
}

// SAFETY: each function gets the data of a waker, and only those that consume it drop its reference.
static VTABLE: RawWakerVTable = unsafe {
    RawWakerVTable::new(
        |data| {
            Remote::of(ManuallyDrop::new(TaskWaker::from_data(data)).0).add_reference();
            RawWaker::new(data, &VTABLE)
        },
        |data| {
            let waker = TaskWaker::from_data(data);
            waker.wake_once();
            waker.drop_and_wake_if_last();
        },
        |data| ManuallyDrop::new(TaskWaker::from_data(data)).wake_once(),
        |data| TaskWaker::from_data(data).drop_and_wake_if_last(),
    )
};

impl From<TaskWaker> for Waker {
    #[inline]
    fn from(waker: TaskWaker) -> Self {
        // SAFETY: the reference passes to the waker.
        unsafe { Self::new(ManuallyDrop::new(waker).0.as_ptr().cast(), &VTABLE) }
    }
}

/// Gives up one reference to a shared control block. The last gets the block.
///
/// # Safety
/// The caller has a reference.
unsafe fn drop_reference(task: NonNull<Task>) -> Option<Block> {
    // SAFETY: the kernel's own reference lasts until the task has ended, so the last finds no frames.
    unsafe {
        Remote::drop_reference(task).then(|| {
            let inbox = (*task.as_ptr()).inbox;
            let block = Block::from_raw(task.cast());
            Inbox::release(inbox);
            block
        })
    }
}
