//! A task as a `Waker`, and the release of a control block that wakers share.

use core::ptr::NonNull;
use core::task::{RawWaker, RawWakerVTable, Waker};

use super::control_block::Task;
use super::home::Home;
use super::inbox::Remote;
use super::{Status, TaskPtr};
use crate::stack::Stack;

static VTABLE: RawWakerVTable = RawWakerVTable::new(clone, wake, wake_by_ref, drop_waker);

impl TaskPtr {
    /// Only on the kernel's thread.
    pub(crate) fn waker(self) -> Waker {
        // SAFETY: the scheduler holds the home, and the task is alive. The functions of the table
        // use only the parts of both that any thread may.
        unsafe {
            if !self.is(Status::SHARED) {
                self.set(Status::SHARED, true);
                Home::hold(self.home);
            }
            Waker::from_raw(clone(self.0.as_ptr().cast()))
        }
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

fn task_of(data: *const ()) -> NonNull<Task> {
    // SAFETY: a waker's data is a control block.
    unsafe { NonNull::new_unchecked(data.cast_mut().cast()) }
}

unsafe fn clone(data: *const ()) -> RawWaker {
    // SAFETY: the waker has a reference.
    unsafe { Remote::of(task_of(data)) }.add_reference();
    RawWaker::new(data, &VTABLE)
}

unsafe fn wake(data: *const ()) {
    // SAFETY: the waker has a reference until the second call.
    unsafe {
        wake_by_ref(data);
        drop_waker(data);
    }
}

unsafe fn wake_by_ref(data: *const ()) {
    let task = task_of(data);
    // SAFETY: the waker keeps the control block alive, and that holds the home.
    unsafe { Home::inbox((*task.as_ptr()).home).post(task) }
}

unsafe fn drop_waker(data: *const ()) {
    // SAFETY: the waker has a reference.
    drop(unsafe { drop_reference(task_of(data)) });
}
