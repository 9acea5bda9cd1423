//! A task as a `Waker`, and the release of a control block that wakers share.

use core::mem::ManuallyDrop;
use core::ptr::NonNull;
use core::task::{RawWaker, RawWakerVTable, Waker};

use super::control_block::Task;
use super::home::Home;
use super::inbox::{Parting, Remote};
use super::{Status, TaskPtr};
use crate::stack::Stack;

/// A reference to a control block, which any thread may use and drop. It touches only the parts of
/// that and of the home that are meant for other threads.
pub(crate) struct TaskWaker(NonNull<Task>);

impl TaskPtr {
    /// Only on the kernel's thread.
    #[inline]
    pub(crate) fn waker(self) -> TaskWaker {
        if !self.is(Status::SHARED) {
            self.set(Status::SHARED, true);
            // SAFETY: the scheduler holds the home.
            unsafe { Home::hold(self.home) };
        }
        self.remote.add_reference();
        TaskWaker(self.0)
    }
}

impl TaskWaker {
    pub(crate) fn wake(&self) {
        // SAFETY: the reference keeps the control block alive, and that holds the home.
        unsafe { Home::inbox((*self.0.as_ptr()).home).post(self.0) }
    }

    /// Without ending the watch, dropping this waker would wake the task a second time.
    fn end_watch_and_wake(&self) {
        // SAFETY: we have a reference.
        unsafe { Remote::of(self.0) }.unwatch_wakers();
        self.wake();
    }

    /// Drops it. A task that waits for nothing but its wakers hears when the last has gone.
    fn drop_watched(self) {
        let this = ManuallyDrop::new(self);
        // SAFETY: each way out gives the reference up once. The extra hold keeps the inbox alive
        // after that, when the task may end and be released at any moment.
        unsafe {
            let home = (*this.0.as_ptr()).home;
            loop {
                match Remote::try_drop_waker(this.0) {
                    Parting::Done => return,
                    Parting::LastReference => return drop(ManuallyDrop::into_inner(this)),
                    Parting::LastWatchedWaker => Home::hold(home),
                }
                let posted = Home::inbox(home).post_last(this.0);
                Home::release(home);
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
    #[cfg_attr(target_os = "none", inline(never))]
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
            waker.end_watch_and_wake();
            waker.drop_watched();
        },
        |data| ManuallyDrop::new(TaskWaker::from_data(data)).end_watch_and_wake(),
        |data| TaskWaker::from_data(data).drop_watched(),
    )
};

impl From<TaskWaker> for Waker {
    #[inline]
    fn from(waker: TaskWaker) -> Self {
        // SAFETY: the reference passes to the waker.
        unsafe { Self::new(ManuallyDrop::new(waker).0.as_ptr().cast(), &VTABLE) }
    }
}

/// Gives up one reference to a shared control block. The last gets its stack.
///
/// # Safety
/// The caller has a reference.
pub(super) unsafe fn drop_reference(task: NonNull<Task>) -> Option<Stack> {
    // SAFETY: the kernel's own reference lasts until the task has ended, so the last finds no frames.
    unsafe {
        Remote::drop_reference(task).then(|| {
            let home = (*task.as_ptr()).home;
            let stack = Stack::from_raw(task.cast());
            Home::release(home);
            stack
        })
    }
}
