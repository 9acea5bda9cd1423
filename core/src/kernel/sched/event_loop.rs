//! The loop: poll, run what is ready, repeat.
//!
//! Tasks mostly hand over directly. The loop gets control when none is ready, when one ends and when
//! a poll is due. Whatever has to be told or asked at every switch (a listener, a policy, most guards, a
//! step's budget, a `tracing` subscriber) turns direct hand-overs off, and is handled here. So does a
//! task with a priority, while it is ready or running.
//!
//! Every `unsafe fn` here demands that the loop is not already running, which `&mut Kernel` shows.

#![allow(unsafe_code)]

use core::{mem, ptr};

use super::Scheduler;
#[cfg(feature = "std")]
use super::spans::Round;
use crate::base::{
    Error, Failure, Instant, LARGE_FRAME, Result, assert_may_switch, depth, probe_stack, unwind,
    usage,
};
use crate::inspect::{State, TaskId};
use crate::kernel::block::TaskPtr;
use crate::kernel::queues::Pace;

/// Without `std`, `tracing` has no current span to move.
#[cfg(not(feature = "std"))]
pub(super) struct Round;

/// When a round ends early.
pub(super) struct Limit {
    pub(super) slices: Option<usize>,
    pub(super) end: Option<Instant>,
    pub(super) awaited: Option<TaskPtr>,
}

impl Limit {
    pub(super) const NONE: Self = Self { slices: None, end: None, awaited: None };

    pub(super) fn is_reached(&self, now: Instant) -> bool {
        self.slices == Some(0)
            || self.end.is_some_and(|end| now >= end)
            || self.awaited.is_some_and(|task| task.is_finished())
    }
}

impl Scheduler {
    /// Runs until `awaited`, which has a join handle, has ended; or else until every task has. Gives
    /// up at `deadline`.
    pub(crate) unsafe fn run(
        &self,
        awaited: Option<TaskPtr>,
        deadline: Option<Instant>,
    ) -> Result<(), Failure> {
        self.enter_loop()?;
        // The embedder may not run the kernel again for a long time.
        #[cfg(feature = "libc")]
        let _at_return = unwind::Defer(|| self.stacks.cache.limit());
        let mut limit = Limit { awaited, ..Limit::NONE };
        let done = || awaited.map_or(self.live.get() == 0, |task| task.is_finished());
        let latest = deadline.unwrap_or(Instant::NEVER);
        let mut stopped_clock = StoppedClock::default();
        while !done() {
            let until = self.idle_until(latest);
            if until.is_some() && self.is_stuck() {
                return Err(Failure::Deadlock(self.deadlock()));
            }
            self.poll(until, latest)?;
            let is_ending = self.is_closing() || self.is_draining() && deadline.is_some();
            if is_ending && until.is_some() && stopped_clock.is_final(self) {
                return Err(Error::TimedOut.into());
            }
            // SAFETY: as the caller promises.
            unsafe { self.run_round(&mut limit) };
            if deadline.is_some_and(|deadline| self.now() >= deadline) && !done() {
                return Err(Error::TimedOut.into());
            }
        }
        Ok(())
    }

    /// One pass of [`Scheduler::run`], which calls `awake` after the poll.
    pub(in crate::kernel) unsafe fn turn(
        &self,
        latest: Instant,
        awake: impl FnOnce(),
    ) -> Result<()> {
        self.enter_loop()?;
        self.poll(self.idle_until(latest), latest)?;
        awake();
        // SAFETY: as the caller promises.
        unsafe { self.run_round(&mut { Limit::NONE }) };
        Ok(())
    }

    pub(super) fn enter_loop(&self) -> Result<()> {
        assert_may_switch();
        if self.is_unwinding() {
            return Err(Error::Panicking);
        }
        self.embedder_waits.set(false);
        Ok(())
    }

    /// Whether a task is ready, or has a wake waiting in the inbox.
    #[inline]
    pub(in crate::kernel) fn has_work(&self) -> bool {
        self.has_ready() || self.inbox().has_posts()
    }

    /// Whether nothing could wake a task, given that there is no work.
    pub(super) fn is_stuck(&self) -> bool {
        self.external_waits.get() == 0
            && (!usage::SOURCES.possible() || self.waiters(|waiters| waiters.is_empty()))
            && self.next_timer() == Instant::NEVER
    }

    /// Does the housekeeping, and says how long the poller may wait. If it may, other threads have to
    /// use its waker from now on.
    pub(super) fn idle_until(&self, latest: Instant) -> Option<Instant> {
        #[cfg(feature = "libc")]
        let latest = latest.min(self.plan_upkeep());
        #[cfg(feature = "std")]
        let latest = latest.min(self.check_lock_cycles());
        if self.has_ready() || !self.inbox().try_mark_asleep() {
            return None;
        }
        Some(latest.min(self.next_timer()))
    }

    /// Collects every kind of wake. The loop will need control again by `latest`.
    #[cfg_attr(bare_metal, inline(always))]
    pub(super) fn poll(&self, until: Option<Instant>, latest: Instant) -> Result<()> {
        self.polls.update(|count| count.wrapping_add(1));
        self.with_poller(|poller| poller.poll(until, self))?;
        self.drain_inbox(false);
        self.wake_sleepers();
        #[cfg(feature = "libc")]
        self.do_upkeep();
        self.pace.polled(self.now(), latest);
        Ok(())
    }

    pub(super) fn wake_sleepers(&self) {
        let now = self.read_clock();
        while let Some(task) = self.sleepers(|sleepers| sleepers.pop_due(now)) {
            // SAFETY: invariant 4.
            self.make_ready(unsafe { TaskPtr::from_raw(task) });
        }
    }

    /// Starts the next stride and returns true, unless the loop has to poll or wake sleepers.
    pub(super) fn renew_pace(&self) -> bool {
        // This saves a reading of the clock. Firmware would rather save the flash.
        if !cfg!(bare_metal) && self.pace.awaits_poll() {
            return false;
        }
        let (now, next_timer) = (self.read_clock(), self.next_timer());
        // A policy hears of every blocking call.
        let longest_stride = if self.policy.is_set() { 0 } else { Pace::LONGEST_STRIDE };
        self.pace.renew(now, next_timer, longest_stride)
    }

    /// Runs tasks until none is ready, the limit is reached or a poll is due.
    #[inline(always)]
    pub(super) unsafe fn run_round(&self, limit: &mut Limit) {
        // A kernel may run on another's task. Only on RISC-V is this frame a large one.
        if cfg!(target_arch = "riscv32") {
            probe_stack(LARGE_FRAME);
        }
        // SAFETY: as the caller promises.
        unsafe { self.run_slices(limit) }
    }

    #[cfg_attr(all(microcontroller, target_arch = "riscv32"), inline(never))]
    unsafe fn run_slices(&self, limit: &mut Limit) {
        self.ready.look_ahead();
        #[cfg(feature = "std")]
        let (moves_spans, round) = Round::begin(self);
        #[cfg(not(feature = "std"))]
        let (moves_spans, round) = (false, Round);
        let sees_every_slice =
            limit.slices.is_some() || limit.end.is_some() || moves_spans || self.has_hooks();
        while let Some(task) = self.pick() {
            self.pace.allow_direct(!sees_every_slice && self.may_hand_over(task));
            // SAFETY: as the caller promises.
            unsafe {
                self.run_slice(task, &round);
                #[cfg(not(bare_metal))]
                self.run_plain_slices(limit.awaited);
            }
            limit.slices = limit.slices.map(|left| left - 1);
            let now = if limit.end.is_some() { self.read_clock() } else { self.now() };
            if limit.is_reached(now) || !(self.pace.spend() || self.renew_pace()) {
                break;
            }
        }
        self.check_drain();
    }

    /// While tasks may hand over directly, nothing has to be told or asked between slices either.
    #[cfg(not(bare_metal))]
    #[inline(always)]
    unsafe fn run_plain_slices(&self, awaited: Option<TaskPtr>) {
        while !self.ready.is_empty()
            && !awaited.is_some_and(|task| task.is_finished())
            && self.pace.spend_directly(1)
            && let Some(task) = self.ready.pop()
        {
            // SAFETY: as the caller promises. The task that comes back is not kept.
            unsafe {
                self.start(task);
                self.make_current(task);
                self.switch_to(task);
                self.come_back();
            }
        }
    }

    /// Runs `task`, which has just been picked, with all that has to hear of that.
    unsafe fn run_slice(&self, task: TaskPtr, round: &Round) {
        // SAFETY: the task is in no queue, so a listener that panics would lose it.
        let requeue = unwind::Defer(|| unsafe { self.enqueue(task) });
        self.announce(task, || State::Running);
        mem::forget(requeue);
        // SAFETY: as the caller promises.
        let live = unsafe { self.switch_for_slice(task, round) };
        if let Some(task) = live.filter(|task| task.is_parked()) {
            self.announce(task, || task.state());
        }
    }

    /// Runs `task` in its spans. Returns the task that has come back, unless that has ended.
    #[inline(always)]
    pub(super) unsafe fn switch_for_slice(&self, task: TaskPtr, _round: &Round) -> Option<TaskPtr> {
        #[cfg(feature = "std")]
        {
            // SAFETY: the task is in no queue, so a subscriber that panics would lose it.
            let requeue = unwind::Defer(|| unsafe { self.enqueue(task) });
            _round.enter_spans(self, task.id());
            mem::forget(requeue);
        }
        // SAFETY: as the caller promises.
        let (_id, live) = unsafe {
            self.start(task);
            self.make_current(task);
            task.header().protected(|| self.switch_to(task));
            self.come_back()
        }?;
        // After `retire`, since a subscriber is user code and could drop the task's handle.
        #[cfg(feature = "std")]
        _round.leave_spans(self, _id, live.is_some());
        live
    }

    #[inline(always)]
    unsafe fn switch_to(&self, task: TaskPtr) {
        let (from, to) = (self.event_loop.context(), task.context());
        let paused = depth::pause();
        // SAFETY: invariant 3, and this is the only loop of its kernel.
        unsafe { cokern_asm::switch_sharing(from, to, ptr::null_mut(), self) };
        paused.resume();
    }

    /// Follows a switch to a task. Tasks may have handed over directly since, so the one that has come
    /// back is `self.current`. Returns its number and, unless it has ended, itself.
    #[inline(always)]
    unsafe fn come_back(&self) -> Option<(TaskId, Option<TaskPtr>)> {
        self.event_loop.detach();
        let task = self.current.take()?;
        let (id, has_finished) = (task.id(), task.is_finished());
        if has_finished {
            // SAFETY: it has just switched away for the last time.
            unsafe { self.retire(task) };
        }
        Some((id, (!has_finished).then_some(task)))
    }
}

/// Notices a poller that is asked to wait, again and again, and neither does nor moves its clock.
#[derive(Default)]
struct StoppedClock {
    clock: Instant,
    polls: u32,
    #[cfg(feature = "std")]
    since: Option<std::time::Instant>,
}

impl StoppedClock {
    /// Call it after each poll that was to wait. Returns whether more of them would be in vain.
    fn is_final(&mut self, scheduler: &Scheduler) -> bool {
        if scheduler.has_ready() || self.clock != scheduler.now() {
            *self = Self { clock: scheduler.now(), ..Self::default() };
        }
        self.polls = self.polls.saturating_add(1);
        // A virtual clock stands still too, but its poller does not return this often.
        #[cfg(feature = "std")]
        return self.polls > 16
            && self.since.get_or_insert_with(std::time::Instant::now).elapsed().as_secs() > 0;
        #[cfg(not(feature = "std"))]
        return self.polls > 1 << 20;
    }
}
