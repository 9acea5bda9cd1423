//! Parked tasks that are usually woken all at once.

#![allow(unsafe_code)]

use alloc::vec::Vec;
use core::cell::{Cell, RefCell};
use core::{fmt, iter, mem};

use super::Cx;
use crate::base::Result;
use crate::base::unwind::Defer;
use crate::kernel::block::{TaskPtr, Wait};
use crate::kernel::sched::Alerts;

/// A [`WaitQueue`](super::WaitQueue) with no order, whose tasks are listed on the heap. A queue's
/// links lie on its tasks' stacks, so walking a long one misses the cache and the TLB at each step.
#[derive(Default)]
pub struct WaitArray(RefCell<Places>);

#[derive(Default)]
struct Places {
    /// Each task takes itself out before its wait ends (invariant 4).
    tasks: Vec<Option<TaskPtr>>,
    /// Places that were left. One may have been cut off or filled again since.
    left: Vec<usize>,
}

impl Places {
    #[inline(always)]
    fn add(&mut self, task: TaskPtr) -> usize {
        while let Some(index) = self.left.pop() {
            if let Some(place @ None) = self.tasks.get_mut(index) {
                *place = Some(task);
                return index;
            }
        }
        self.tasks.push(Some(task));
        self.tasks.len() - 1
    }
}

impl WaitArray {
    /// As [`WaitQueue::wait`](super::WaitQueue::wait).
    ///
    /// # Errors
    /// As [`Cx::park_until`]. A task that gets an error has not used up a notification.
    #[inline(always)]
    pub fn wait(&self, cx: &Cx, wait: &Wait<'_>) -> Result<()> {
        // SAFETY: no user code runs here.
        let task = unsafe { cx.blockable() }?;
        let index = self.0.borrow_mut().add(task);
        let is_waiting = || self.0.borrow().tasks.get(index) == Some(&Some(task));
        let leave = Defer(|| self.leave(index));
        while is_waiting() {
            // SAFETY: `blockable` has shown that we run on the task.
            unsafe { cx.park_once(task, wait) }?;
        }
        mem::forget(leave);
        Ok(())
    }

    #[cold]
    fn leave(&self, index: usize) {
        let mut places = self.0.borrow_mut();
        places.tasks[index] = None;
        places.left.push(index);
    }

    /// Notifies some task, having first put in `chosen` its [address](Cx::task_address). Returns
    /// whether there was one.
    pub fn notify_one(&self, chosen: &Cell<Option<usize>>) -> bool {
        let task = iter::from_fn(|| self.0.borrow_mut().tasks.pop()).flatten().next();
        chosen.set(task.map(|task| task.as_raw().addr().get()));
        task.map(|task| Alerts::after(|alerts| alerts.wake(task))).is_some()
    }

    /// Notifies every task that waits.
    pub fn notify_all(&self) {
        Alerts::after(|alerts| {
            let mut places = self.0.borrow_mut();
            places.left.clear();
            places.tasks.drain(..).flatten().for_each(|task| alerts.wake(task));
        });
    }
}

impl fmt::Debug for WaitArray {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WaitArray").finish_non_exhaustive()
    }
}
