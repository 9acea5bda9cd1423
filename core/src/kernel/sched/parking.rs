//! How a task stops and becomes ready again: park, yield, hand over, wake.

#![allow(unsafe_code)]

use core::panic::Location;
use core::ptr;

use super::Scheduler;
use crate::base::{Instant, usage};
use crate::kernel::block::{TaskPtr, Wait};
use crate::kernel::queues::Call;

impl Scheduler {
    /// Stops the running task until it is woken, for whatever reason, or its time is up.
    ///
    /// # Safety
    /// Here and below, the caller runs on `task`.
    #[cfg_attr(not(bare_metal), inline(always))]
    pub(crate) unsafe fn park(&self, task: TaskPtr, wait: &Wait<'_>) {
        // SAFETY: as the caller promises.
        unsafe { self.park_charging(1, task, wait) }
    }

    /// [`Scheduler::park`], which takes `units` from the stride: none if the call has just taken one.
    #[inline(always)]
    pub(crate) unsafe fn park_charging(&self, units: u32, task: TaskPtr, wait: &Wait<'_>) {
        let (deadline, external) = (task.region_deadline(), wait.is_external());
        let wake_at = wait.wake_time(deadline);
        // Firmware always makes the two calls below, since this test costs flash.
        let timed = cfg!(bare_metal) || wake_at != Instant::NEVER || deadline != Instant::NEVER;
        // SAFETY: the task switches away, and leaves the sleep set before it goes on.
        unsafe {
            task.mark_parked(wait);
            if timed {
                self.start_timer(task, wake_at);
            }
            if external {
                self.external_waits.update(|count| count + 1);
            }
            let next = if self.pace.spend_directly(units) { self.ready.pop() } else { None };
            self.hand_over(task, next);
            if external {
                self.external_waits.update(|count| count - 1);
            }
            if timed {
                self.stop_timer(task, deadline);
            }
        }
    }

    #[cfg_attr(not(bare_metal), inline(never))]
    unsafe fn start_timer(&self, task: TaskPtr, wake_at: Instant) {
        // SAFETY: a running task is not in the set, and `stop_timer` follows.
        unsafe {
            task.set_deadline(wake_at);
            if wake_at != Instant::NEVER {
                self.sleepers(|sleepers| sleepers.insert(task.as_raw()));
            }
        }
    }

    #[cfg_attr(not(bare_metal), inline(never))]
    unsafe fn stop_timer(&self, task: TaskPtr, deadline: Instant) {
        // SAFETY: the task is alive, and is out of the set before its deadline changes.
        unsafe {
            self.sleepers(|sleepers| sleepers.remove(task.as_raw()));
            task.set_deadline(if self.has_drain_interrupted(task) {
                Instant::ZERO
            } else {
                deadline
            });
        }
    }

    /// Counts the caller's wait as external until the result is dropped.
    #[cfg(feature = "std")]
    #[inline(always)]
    pub(in crate::kernel) fn note_external_wait(&self) -> impl Drop {
        self.external_waits.update(|count| count + 1);
        crate::base::unwind::Defer(|| self.external_waits.update(|count| count - 1))
    }

    /// Sends the running task to the back of the queue.
    #[inline(always)]
    #[track_caller]
    pub(in crate::kernel) unsafe fn requeue(&self, task: TaskPtr) {
        // SAFETY: a running task is in no queue, and it switches away next.
        unsafe {
            let next = 'next: {
                if self.pace.spend_directly(1) {
                    if let Some(next) = self.ready.rotate(task) {
                        if cfg!(bare_metal) {
                            return self.yield_to(task, next);
                        }
                        break 'next Some(next);
                    }
                    // Firmware would rather save the flash, and leaves these to the next poll.
                    if cfg!(bare_metal) || !self.inbox().has_posts() {
                        return;
                    }
                }
                self.requeue_for_loop(task);
                None
            };
            self.hand_over(task, next);
        }
    }

    #[cold]
    #[track_caller]
    unsafe fn requeue_for_loop(&self, task: TaskPtr) {
        if let Some(policy) = self.policy.get() {
            let call = self.call(task, "yield_now", Location::caller());
            task.header().without_suspending(|| policy.preempt(call));
        } else if !cfg!(bare_metal) {
            // Tasks whose wakers have been used go first too.
            self.drain_inbox(false);
        }
        // SAFETY: as in `requeue`.
        unsafe { self.enqueue(task) };
    }

    /// Counts a blocking call against the stride. When that is used up, yields if a poll is due or
    /// the policy says so. Returns true if the call must then ignore the task's deadline: it began in
    /// time, and only other tasks can have made it late.
    #[inline(always)]
    #[track_caller]
    pub(in crate::kernel) unsafe fn count_call(
        &self,
        task: TaskPtr,
        operation: &'static str,
    ) -> bool {
        // SAFETY: as the caller promises.
        !self.pace.spend() && unsafe { self.give_way(task, operation) }
    }

    #[cold]
    #[track_caller]
    unsafe fn give_way(&self, task: TaskPtr, operation: &'static str) -> bool {
        let location = Location::caller();
        let (yields, in_time) = task.header().without_suspending(|| match self.policy.get() {
            Some(policy) => (policy.preempt(self.call(task, operation, location)), false),
            None => {
                (!self.renew_pace(), usage::TIMEOUTS.possible() && self.now() < task.deadline())
            }
        });
        if yields {
            // SAFETY: as in `requeue`.
            unsafe {
                self.enqueue(task);
                self.hand_over(task, None);
            }
        }
        in_time && !task.is_cancelled_unshielded()
    }

    fn call(
        &self,
        task: TaskPtr,
        operation: &'static str,
        location: &'static Location<'static>,
    ) -> Call {
        let woke_others = !self.ready.is_empty() || self.inbox().has_posts();
        Call { task: task.id(), operation, location, woke_others }
    }

    /// Switches to `next`, which was queued, or else to the loop. `task` is parked or queued.
    #[inline(always)]
    unsafe fn hand_over(&self, task: TaskPtr, next: Option<TaskPtr>) {
        #[cfg(feature = "libc")]
        // SAFETY: it was queued, so it is live.
        let next = next
            .filter(|&next| next.header().has_stack() || unsafe { self.start_or_put_back(next) });
        let paused = task.header().end_turn(|| task.sum_of_neighbours());
        let to = match &next {
            Some(next) => {
                // SAFETY: the switch follows.
                unsafe { self.pass_to(*next) };
                next.context()
            }
            None => self.event_loop.context(),
        };
        // SAFETY: invariant 3. The loop too is stopped while a task runs.
        unsafe { cokern_asm::switch_sharing(task.context(), to, ptr::null_mut(), self) };
        task.header().begin_turn(paused, || task.sum_of_neighbours());
    }

    /// [`Scheduler::hand_over`] with the shorter switch, which elsewhere is not worth its flash.
    #[inline(always)]
    unsafe fn yield_to(&self, task: TaskPtr, next: TaskPtr) {
        let paused = task.header().end_turn(|| task.sum_of_neighbours());
        // SAFETY: invariant 3. Without mapped stacks, every task has one.
        unsafe {
            self.pass_to(next);
            cokern_asm::switch_siblings(task.context(), next.context(), self);
        }
        task.header().begin_turn(paused, || task.sum_of_neighbours());
    }

    /// # Safety
    /// A direct hand-over to `next` is allowed, and follows.
    #[inline(always)]
    unsafe fn pass_to(&self, next: TaskPtr) {
        // SAFETY: as the caller promises. No task `needs_loop`, so all have the same guard.
        unsafe {
            self.make_current(next);
            if cfg!(bare_metal) {
                next.header().take_over_guard();
            }
        }
    }

    /// # Safety
    /// `task` is stopped, and the caller switches to it next.
    #[inline(always)]
    pub(super) unsafe fn make_current(&self, task: TaskPtr) {
        #[cfg(all(feature = "libc", always_trim))]
        // SAFETY: as the caller promises.
        unsafe {
            super::trimming::trim_now(task);
        }
        self.current.set(Some(task));
        self.switches.update(|count| count.wrapping_add(1));
    }

    /// Returns whether `task`, which has just left the front of the queue with no stack, can run now.
    /// If not, it is back there for the loop to start.
    #[cfg(feature = "libc")]
    #[cold]
    #[inline(never)]
    unsafe fn start_or_put_back(&self, task: TaskPtr) -> bool {
        // SAFETY: as the caller promises.
        unsafe {
            self.start_warm(task) || {
                self.ready.push_front(task);
                // The loop takes a unit to go on. Which stacks are warm must not change the schedule.
                self.pace.refund();
                false
            }
        }
    }

    /// Makes `task` ready if it is parked. It runs no user code, so the caller has to alert the embedder.
    #[cfg_attr(not(bare_metal), inline(always))]
    pub(super) fn make_ready(&self, task: TaskPtr) {
        if task.unpark() {
            // SAFETY: a parked task is in no queue.
            unsafe { self.enqueue(task) };
        }
    }

    /// Wakes the tasks whose wakers have been used. With `close`, later wakes are refused.
    pub(super) fn drain_inbox(&self, close: bool) {
        let mut wake = |task: TaskPtr| {
            task.note_wake();
            self.make_ready(task);
        };
        // SAFETY: only a parked task is queued.
        unsafe { self.inbox().drain(close, &mut wake) };
    }
}
