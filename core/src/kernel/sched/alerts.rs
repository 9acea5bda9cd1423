//! Telling an embedder that waits between steps that a task has become ready.

#![allow(unsafe_code)]

use core::ptr::NonNull;

use super::{Handle, Scheduler};
use crate::base::usage;
use crate::kernel::block::{TaskPtr, WaiterList};

/// The kernels whose embedders have yet to be alerted. An alert runs user code, so it is put off until
/// all the tasks have been woken and nothing is borrowed (invariant 6).
#[derive(Default)]
pub(crate) struct Alerts(Option<Handle>);

impl Alerts {
    /// Runs `wakes`, and then alerts the embedders of the tasks that it woke.
    #[inline(always)]
    pub(crate) fn after<T>(wakes: impl FnOnce(&mut Self) -> T) -> T {
        let mut alerts = Self::default();
        let value = wakes(&mut alerts);
        alerts.send();
        value
    }

    /// Makes `task` ready if it is parked.
    #[inline(always)]
    pub(in crate::kernel) fn wake(&mut self, task: TaskPtr) {
        task.scheduler().make_ready(task);
        self.add(task.scheduler());
    }

    /// Notifies the first of `waiters`, and returns its slot, which is valid until user code runs.
    #[inline(always)]
    pub(in crate::kernel) fn wake_first(&mut self, waiters: &WaiterList) -> Option<NonNull<()>> {
        // SAFETY: the task is woken at once.
        let (task, slot) = unsafe { waiters.pop() }?;
        self.wake(task);
        Some(slot)
    }

    #[inline]
    pub(in crate::kernel) fn wake_all(&mut self, waiters: &WaiterList) {
        while self.wake_first(waiters).is_some() {}
    }

    /// Alerts `scheduler`'s embedder along with the others. Until then, no other call does.
    #[inline(always)]
    pub(crate) fn add(&mut self, scheduler: &Scheduler) {
        #[cold]
        fn link(scheduler: &Scheduler, rest: Option<Handle>) -> Handle {
            scheduler.embedder_waits.set(false);
            scheduler.next_alert.set(rest);
            scheduler.handle()
        }
        if usage::STEPS.possible() && scheduler.embedder_waits.get() {
            self.0 = Some(link(scheduler, self.0.take()));
        }
    }

    /// Runs the pollers' wakers.
    #[inline(always)]
    pub(crate) fn send(self) {
        #[cold]
        fn send_from(first: Handle) {
            let mut next = Some(first);
            while let Some(kernel) = next {
                next = kernel.scheduler().next_alert.take();
                kernel.scheduler().inbox().notify();
            }
        }
        if let Some(first) = self.0 {
            send_from(first);
        }
    }
}

impl Scheduler {
    /// Alerts this kernel's embedder, if it waits. That runs user code.
    #[inline(always)]
    pub(crate) fn alert_embedder(&self) {
        Alerts::after(|alerts| alerts.add(self));
    }
}
