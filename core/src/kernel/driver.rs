//! The loop: poll, run what is ready, repeat.
//!
//! Tasks mostly switch straight to each other. The loop gets control when none is ready, when one
//! ends and when a stride is over. Whatever has to be told or asked at every switch (a listener, a
//! policy, a guard, a priority, a step's budget) turns direct hand-overs off, and is handled here.

use core::{mem, ptr};

use super::pace::Pace;
use super::scheduler::Scheduler;
use super::shutdown::Standstill;
use super::spans::Round;
use super::step::Allowance;
use super::{Budget, Priority, Status, Step, TaskPtr};
use crate::base::{Deadlock, Error, Failure, Instant, Result, assert_may_switch, unwind, usage};
use crate::inspect::State;

/// When to stop running tasks.
struct Limit {
    slices: Option<usize>,
    end: Option<Instant>,
    awaited: Option<TaskPtr>,
}

impl Limit {
    const NONE: Self = Self { slices: None, end: None, awaited: None };

    fn counts_every_slice(&self) -> bool {
        self.slices.is_some() || self.end.is_some()
    }

    fn is_reached(&self, now: Instant) -> bool {
        self.slices == Some(0)
            || self.end.is_some_and(|end| now >= end)
            || self.awaited.is_some_and(|task| task.is(Status::FINISHED))
    }
}

/// Whether any task can ever be in the ranked queues.
#[inline(always)]
fn may_rank() -> bool {
    usage::PRIORITIES.possible() || usage::HOOKS.possible()
}

impl Scheduler {
    /// # Safety
    /// As for every way into the loop: it is not running, which `&mut Kernel` shows.
    pub(super) unsafe fn step(&self, Budget(allowance): Budget) -> Result<Step> {
        usage::STEPS.note();
        self.enter_loop()?;
        let mut limit = match allowance {
            Allowance::Round => Limit::NONE,
            Allowance::Time(duration) => {
                Limit { end: (self.read_clock() + duration).finite(), ..Limit::NONE }
            }
            Allowance::Slices(count) => Limit { slices: Some(count), ..Limit::NONE },
        };
        loop {
            self.poll(None, limit.end.unwrap_or(Instant::NEVER))?;
            if limit.slices != Some(0) {
                self.run_ready(&mut limit);
            }
            if allowance == Allowance::Round
                || limit.is_reached(self.now.get())
                || !self.has_ready()
            {
                return self.end_step();
            }
        }
    }

    fn end_step(&self) -> Result<Step> {
        self.wake_sleepers();
        self.drain_inbox(false);
        // A guard alone gives no reason to rank, and nothing would then look in those queues.
        if may_rank() && self.needs_sorting() {
            self.sort_arrivals();
        }
        let until = self.idle_until(Instant::NEVER);
        let has_ready = until.is_none();
        self.host_waits.set(!has_ready || self.policy.is_set());
        if has_ready && self.policy.is_set() && !self.inbox().fall_asleep() {
            self.inbox().notify();
        }
        self.with_poller(|poller| poller.flush(until))?;
        let next_timer = self.sleepers(|sleepers| sleepers.next_deadline());
        #[cfg(feature = "std")]
        let next_timer = next_timer.min(self.in_real_time(self.rings.next_look.get()));
        Ok(Step {
            next_deadline: if has_ready { Some(self.now.get()) } else { next_timer.finite() },
            has_ready,
            finished: self.live.get() == 0,
            deadlocked: !has_ready && self.live.get() > 0 && !self.has_work() && self.is_stuck(),
        })
    }

    /// Runs until `awaited` has ended, or else every task. Gives up at `deadline`.
    ///
    /// # Safety
    /// See [`Scheduler::step`]. `awaited` has a join handle.
    pub(super) unsafe fn run(
        &self,
        awaited: Option<TaskPtr>,
        deadline: Option<Instant>,
    ) -> Result<(), Failure> {
        self.enter_loop()?;
        let mut limit = Limit { awaited, ..Limit::NONE };
        let done = || awaited.map_or(self.live.get() == 0, |task| task.is(Status::FINISHED));
        let latest = deadline.unwrap_or(Instant::NEVER);
        let mut standstill = Standstill::default();
        while !done() {
            let until = self.idle_until(latest);
            if until.is_some() && self.is_stuck() {
                return Err(Failure::Deadlock(self.deadlock()));
            }
            self.poll(until, latest)?;
            if self.is_closing() && until.is_some() && standstill.is_final(self) {
                return Err(Error::TimedOut.into());
            }
            self.run_ready(&mut limit);
            if deadline.is_some_and(|deadline| self.now.get() >= deadline) && !done() {
                return Err(Error::TimedOut.into());
            }
        }
        Ok(())
    }

    /// # Safety
    /// See [`Scheduler::step`].
    pub(super) unsafe fn turn(&self, latest: Instant, awake: impl FnOnce()) -> Result<()> {
        self.enter_loop()?;
        self.poll(self.idle_until(latest), latest)?;
        awake();
        self.run_ready(&mut { Limit::NONE });
        Ok(())
    }

    fn enter_loop(&self) -> Result<()> {
        assert_may_switch();
        if self.bars_switching() {
            return Err(Error::Panicking);
        }
        self.host_waits.set(false);
        Ok(())
    }

    #[inline]
    pub(super) fn has_ready(&self) -> bool {
        !self.ready.is_empty() || may_rank() && !self.ranked.is_empty()
    }

    /// Whether a task is ready, or has a wake waiting in the inbox.
    #[inline]
    pub(super) fn has_work(&self) -> bool {
        self.has_ready() || self.inbox().has_posts()
    }

    /// Whether nothing could wake a task, given that there is no work.
    fn is_stuck(&self) -> bool {
        self.external_waits.get() == 0
            && (!usage::SOURCES.possible() || self.waiters(|waiters| waiters.is_empty()))
            && self.sleepers(|sleepers| sleepers.next_deadline()) == Instant::NEVER
    }

    #[cold]
    fn deadlock(&self) -> Deadlock {
        #[cfg(feature = "alloc")]
        let report = alloc::string::ToString::to_string(&self.cx().short_dump());
        // The dump may have stopped before the tasks that matter.
        #[cfg(feature = "std")]
        let report = report + &self.rings_beyond_dump();
        Deadlock {
            #[cfg(feature = "alloc")]
            report,
        }
    }

    /// How long the poller may wait. If at all, other threads have to wake it from now on.
    fn idle_until(&self, latest: Instant) -> Option<Instant> {
        #[cfg(feature = "libc")]
        let latest = match self.policy.is_set() {
            true => latest,
            false => latest.min(self.stacks.cache.trim(self.now.get())),
        };
        #[cfg(feature = "std")]
        let latest = latest.min(self.in_real_time(self.watch_for_rings()));
        if self.has_ready() || !self.inbox().fall_asleep() {
            return None;
        }
        Some(latest.min(self.sleepers(|sleepers| sleepers.next_deadline())))
    }

    /// A timer for the search for deadlocks. A virtual clock gets none, since it would jump there.
    #[cfg(feature = "std")]
    fn in_real_time(&self, due: Instant) -> Instant {
        if self.has_virtual_clock { Instant::NEVER } else { due }
    }

    /// Collects every kind of wake. The loop will need control again by `latest`.
    #[cfg_attr(target_os = "none", inline(always))]
    fn poll(&self, until: Option<Instant>, latest: Instant) -> Result<()> {
        self.polls.update(|count| count.wrapping_add(1));
        self.with_poller(|poller| poller.poll(until, self))?;
        self.drain_inbox(false);
        self.wake_sleepers();
        self.pace.polled(self.now.get(), latest);
        Ok(())
    }

    fn wake_sleepers(&self) {
        let now = self.read_clock();
        while let Some(task) = self.sleepers(|sleepers| sleepers.pop_due(now)) {
            self.wake_quietly(TaskPtr(task));
        }
    }

    /// Starts the next stride and returns true, unless the loop has to poll or wake sleepers.
    pub(super) fn renew_pace(&self) -> bool {
        // Only a shortcut, and not worth its flash.
        if !cfg!(target_os = "none") && self.pace.awaits_poll() {
            return false;
        }
        let now = self.read_clock();
        let next_timer = self.sleepers(|sleepers| sleepers.next_deadline());
        // A policy hears of every blocking call.
        let longest_stride = if self.policy.is_set() { 0 } else { Pace::LONGEST_STRIDE };
        self.pace.renew(now, next_timer, longest_stride)
    }

    /// Runs tasks until none is ready, the limit is reached or a poll is due.
    fn run_ready(&self, limit: &mut Limit) {
        self.ready.look_ahead();
        let round = Round::begin(self);
        let hears_all = limit.counts_every_slice() || round.moves_spans();
        while let Some(task) = self.pick() {
            self.pace.allow_direct(!self.needs_sorting() && !hears_all);
            self.run_slice(task, &round);
            limit.slices = limit.slices.map(|left| left - 1);
            let now = if limit.end.is_some() { self.read_clock() } else { self.now.get() };
            if limit.is_reached(now) || !(self.pace.spend() || self.renew_pace()) {
                return;
            }
        }
    }

    #[inline(always)]
    fn needs_sorting(&self) -> bool {
        self.has_special() || self.listener.is_set() || self.policy.is_set()
    }

    fn pick(&self) -> Option<TaskPtr> {
        // Wakers used on this thread should not cost a poll each, nor should an interrupt wait for one.
        if self.ready.is_empty() || cfg!(target_os = "none") {
            self.drain_inbox(false);
        }
        if !may_rank() {
            return self.ready.pop();
        }
        if !self.needs_sorting() {
            self.ready.prepend(self.ranked.of(Priority::Normal));
            return self.ready.pop();
        }
        self.sort_arrivals();
        let Some(policy) = self.policy.get() else { return self.ranked.pop() };
        // Only the loop changes this queue, so the policy cannot.
        let queue = self.ranked.of(Priority::Normal);
        if queue.is_empty() {
            return None;
        }
        queue.remove(policy.pick(&mut queue.iter().map(|task| (task.id, task.priority()))))
    }

    #[inline]
    fn sort_arrivals(&self) {
        if !self.ready.is_empty() {
            self.rank_each();
        }
    }

    fn rank_each(&self) {
        while let Some(task) = self.ready.pop() {
            let rank = if self.policy.is_set() { Priority::Normal } else { task.priority() };
            self.ranked.of(rank).push(task);
            self.announce(task, || State::Ready);
        }
    }

    /// Switches to `task`. The one that comes back may be another.
    fn run_slice(&self, task: TaskPtr, round: &Round) {
        // The task is in no queue, so a listener that panics would lose it.
        let requeue = unwind::Defer(|| self.ready.push(task));
        self.announce(task, || State::Running);
        round.enter_spans(self, task.id);
        mem::forget(requeue);
        self.current.set(Some(task));
        self.switches.update(|count| count.wrapping_add(1));
        // SAFETY: a queued task is stopped, and this is the only loop of its kernel.
        task.header.protected(|| unsafe {
            cokern_asm::switch_sharing(self.driver.context(), &task.context, ptr::null_mut(), self)
        });
        self.driver.detach();
        let Some(task) = self.current.take() else { return };
        let id = task.id;
        if task.is(Status::FINISHED) {
            self.retire(task);
            return round.leave_spans(self, id, false);
        }
        round.leave_spans(self, id, true);
        if task.is(Status::PARKED) {
            self.announce(task, || task.state());
        }
    }
}
