//! How a task stops and becomes ready again: park, yield, hand over, wake.

use core::panic::Location;
use core::ptr::{self, NonNull};

use super::scheduler::Scheduler;
use super::{Call, Status, TaskPtr, TaskWaker, Wait};
use crate::base::Instant;

impl Scheduler {
    /// Stops the running task until it is woken, for whatever reason, or its time is up.
    ///
    /// # Safety
    /// The caller runs on `task`, which is current.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(crate) unsafe fn park(&self, task: TaskPtr, wait: &Wait<'_>) {
        // SAFETY: as the caller promises.
        unsafe { self.park_for(1, task, wait) }
    }

    /// [`Scheduler::park`], at a cost of so many `units` of pace: none if the call has just paid.
    ///
    /// # Safety
    /// The same.
    #[inline(always)]
    pub(super) unsafe fn park_for(&self, units: u32, task: TaskPtr, wait: &Wait<'_>) {
        let deadline = task.deadline.get();
        let wake_at = if wait.cancellable { deadline.min(wait.until) } else { wait.until };
        // Only a shortcut, and not worth its flash.
        let timed =
            cfg!(target_os = "none") || wake_at != Instant::NEVER || deadline != Instant::NEVER;
        let external = wait.external;
        task.wait.set(Some(NonNull::from(wait).cast()));
        task.set(Status::PARKED, true);
        if timed {
            self.arm(task, wake_at);
        }
        if external {
            self.external_waits.update(|count| count + 1);
        }
        let next = if self.pace.spend_directly(units) { self.ready.pop() } else { None };
        // SAFETY: as the caller promises.
        unsafe { self.hand_over(task, next) };
        if external {
            self.external_waits.update(|count| count - 1);
        }
        if timed {
            self.disarm(task, deadline);
        }
    }

    #[cfg_attr(not(target_os = "none"), inline(never))]
    fn arm(&self, task: TaskPtr, wake_at: Instant) {
        task.deadline.set(wake_at);
        if wake_at != Instant::NEVER {
            // SAFETY: `park` disarms before the task goes on.
            self.sleepers(|sleepers| unsafe { sleepers.insert(task.0) });
        }
    }

    #[cfg_attr(not(target_os = "none"), inline(never))]
    fn disarm(&self, task: TaskPtr, deadline: Instant) {
        // SAFETY: the task is alive.
        self.sleepers(|sleepers| unsafe { sleepers.remove(task.0) });
        task.deadline.set(deadline);
    }

    /// Sends the running task to the back of the queue.
    ///
    /// # Safety
    /// The caller runs on `task`, which is current.
    #[inline(always)]
    #[track_caller]
    pub(super) unsafe fn requeue(&self, task: TaskPtr) {
        let next = if self.pace.spend_directly(1) {
            let Some(next) = self.ready.rotate(task) else { return };
            Some(next)
        } else {
            self.requeue_for_loop(task);
            None
        };
        // SAFETY: as the caller promises.
        unsafe { self.hand_over(task, next) };
    }

    #[cold]
    #[track_caller]
    fn requeue_for_loop(&self, task: TaskPtr) {
        if let Some(policy) = self.policy.get() {
            let call = self.call(task, "yield_now", Location::caller());
            task.header.without_suspending(|| policy.preempt(call));
        }
        self.ready.push(task);
    }

    pub(super) fn call(
        &self,
        task: TaskPtr,
        operation: &'static str,
        location: &'static Location<'static>,
    ) -> Call {
        let woke_others = !self.ready.is_empty() || self.inbox().has_posts();
        Call { task: task.id, operation, location, woke_others }
    }

    /// Switches to `next`, or else to the loop.
    ///
    /// # Safety
    /// The caller runs on `task`, which is current, and is parked or queued. `next` was queued.
    #[inline(always)]
    pub(super) unsafe fn hand_over(&self, task: TaskPtr, next: Option<TaskPtr>) {
        let to = match &next {
            Some(next) => {
                self.current.set(Some(*next));
                self.switches.update(|count| count.wrapping_add(1));
                &next.context
            }
            None => self.driver.context(),
        };
        // SAFETY: queued tasks are stopped, and so is the loop while a task runs.
        unsafe { cokern_asm::switch_sharing(&task.context, to, ptr::null_mut(), self) };
    }

    /// Makes `task` ready if it is parked. Runs no user code, so the caller must alert the host.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(super) fn wake_quietly(&self, task: TaskPtr) {
        if task.is(Status::PARKED) {
            task.set(Status::PARKED, false);
            self.ready.push(task);
        }
    }

    /// Wakes the tasks that other threads have asked for.
    pub(super) fn drain_inbox(&self, close: bool) {
        // A simulator takes many short steps, and wants the waker used in any case.
        if self.policy.is_set() && !close && !self.inbox().has_posts() {
            return;
        }
        self.inbox().drain(close, &mut |task| {
            let posted = TaskPtr(task);
            posted.set(Status::WOKEN, true);
            self.wake_quietly(posted);
            // SAFETY: the inbox has passed a reference on.
            drop(unsafe { TaskWaker::from_raw(task) });
        });
    }
}
