//! The end of a kernel: cancelling its tasks, waiting for them, and giving up on them.

use core::mem::ManuallyDrop;
use core::time::Duration;

use super::scheduler::Scheduler;
use super::{Budget, Cx, Dump, Kernel, Status, TaskPtr};
use crate::base::{Error, Failure, Instant, Result, unwind, usage};

/// In an error or a report.
pub(super) const MOST_TASKS_SHOWN: usize = 100;
/// After this long, a shutdown that has no limit says what it waits for.
#[cfg(feature = "std")]
const SILENT_WAIT: Duration = Duration::from_secs(5);
/// The limit where waiting would hold up something else: a panic, or a shutdown that has failed.
const SHORT_WAIT: Duration = Duration::from_secs(1);
/// How often the tasks that remain lose their shields, since their clean-up may raise new ones.
const LAST_ROUNDS: usize = 16;

impl<P> Kernel<P> {
    /// Cancels every task and refuses new ones, except in scopes. It runs nothing: a host that owns
    /// the loop goes on stepping until the kernel [`is_finished`](super::Step::is_finished).
    pub fn close(&mut self) {
        self.close_by(Instant::NEVER);
    }

    /// [`Kernel::close`], for a host that will give up on the tasks at `deadline`.
    #[doc(hidden)]
    pub fn close_by(&mut self, _deadline: Instant) {
        let scheduler = self.cx.scheduler();
        usage::CLOSING.note();
        scheduler.closing.set(true);
        #[cfg(feature = "std")]
        scheduler.closes_by.set(_deadline);
        scheduler.tasks(|tasks| {
            // Scoped tasks too: no parent reaches those of a suspended coroutine.
            let exposed = tasks.iter().filter(|task| !task.is(Status::SHELTERED));
            exposed.for_each(|task| TaskPtr::from(task).cancel_quietly());
        });
        scheduler.alert_host();
    }

    /// [Closes](Kernel::close) the kernel, and runs its tasks to their end for at most `grace`. With
    /// `Duration::MAX`, those that take over five seconds are named on standard error.
    ///
    /// # Errors
    /// [`Error::TimedOut`] if tasks remain, which [`Cx::dump`] names. That is also the error if the
    /// poller neither waits nor moves its clock for a second, as a frame loop's does not once the
    /// frames have stopped. Otherwise as [`run`](Kernel::run).
    pub fn shutdown(&mut self, grace: Duration) -> Result<(), Failure> {
        self.grace = None;
        let now = self.cx.now();
        let deadline = now + grace;
        self.close_by(deadline);
        #[cfg(feature = "std")]
        if deadline == Instant::NEVER {
            match self.run_until(None, Some(now + SILENT_WAIT)) {
                Err(Failure::Error(Error::TimedOut)) if self.cx.now() >= now + SILENT_WAIT => {
                    self.report_slow_shutdown();
                }
                outcome => return outcome,
            }
        }
        self.run_until(None, Some(deadline))
    }

    #[cfg(feature = "std")]
    fn report_slow_shutdown(&self) {
        let (scheduler, tasks) = (self.cx.scheduler(), self.cx.short_dump());
        // With no timer, a virtual clock has jumped here only because of the limit.
        let has_timer = scheduler.sleepers(|all| all.next_deadline()) != Instant::NEVER;
        if has_timer || !scheduler.has_virtual_clock {
            scheduler.report(format_args!("a shutdown is still waiting for:\n{tasks}"));
        }
    }

    /// All that dropping it does to its tasks.
    #[doc(hidden)]
    pub fn end_tasks(&mut self) {
        let cx = self.cx.clone();
        let scheduler = cx.scheduler();
        if scheduler.given_up.replace(true) {
            return;
        }
        // Before the poller is asked for the time, in which it may panic.
        scheduler.closing.set(true);
        // Otherwise each task would keep its sockets and its locks for good.
        scheduler.host_unwinds.set(unwind::panicking());
        let limit = if unwind::panicking() { SHORT_WAIT } else { Duration::MAX };
        // A poller or a listener may panic, and may do so during another panic.
        unwind::discard(unwind::catch(|| {
            match self.grace.map_or(Ok(()), |grace| self.shutdown(grace.min(limit))) {
                // In the child of a `fork`, the tasks are the parent's business.
                Ok(()) | Err(Failure::Error(Error::Forked)) => {}
                Err(Failure::Error(error)) => scheduler.report(format_args!(
                    "a kernel's last shutdown failed: {error}\n{}",
                    cx.short_dump()
                )),
                Err(failure) => {
                    scheduler.report(format_args!("a kernel's last shutdown failed: {failure}"))
                }
            }
            let _ = self.cut_short();
        }));
        scheduler.host_unwinds.set(false);
    }

    /// Makes the tasks leave their waits, where they would take locks and messages for good.
    fn cut_short(&mut self) -> Result<()> {
        let end = self.cx.now() + SHORT_WAIT;
        for _ in 0..LAST_ROUNDS {
            let scheduler = self.cx.scheduler();
            let live = scheduler.live.get();
            if live == 0 || scheduler.now.get() >= end {
                break;
            }
            scheduler.tasks(|tasks| {
                for task in tasks.iter() {
                    task.set(Status::SHIELDED, false);
                    task.set(Status::CANCELLED, true);
                    scheduler.wake_quietly(task.into());
                }
            });
            self.step(Budget::slices(2 * live))?;
        }
        Ok(())
    }
}

impl<P> Drop for Kernel<P> {
    fn drop(&mut self) {
        usage::TEAR_DOWN.note();
        self.cx.scheduler().host_waits.set(false);
        // The hold is kept for good if tasks remain.
        let hold = ManuallyDrop::new(self.cx.clone());
        self.end_tasks();
        let scheduler = self.cx.scheduler();
        scheduler.host_waits.set(false);
        scheduler.drain_inbox(true);
        #[cfg(feature = "libc")]
        scheduler.stacks.cache.clear();
        scheduler.poller.set(None);
        // SAFETY: nothing reaches the poller from now on. One that is in a call is leaked instead.
        unsafe {
            if self.poller.as_ref().try_borrow_mut().is_err() {
                return;
            }
            self.poller.drop_in_place();
        }
        scheduler.listener.replace(None);
        scheduler.policy.replace(None);
        if scheduler.live.get() == 0 {
            drop(ManuallyDrop::into_inner(hold));
        }
    }
}

impl Cx {
    /// Once the kernel is closed: when its host gives up on the tasks, or else [`Instant::NEVER`].
    #[cfg(feature = "std")]
    #[doc(hidden)]
    pub fn closes_by(&self) -> Option<Instant> {
        self.scheduler().is_closing().then(|| self.scheduler().closes_by.get())
    }

    /// As much of a dump as an error message can take.
    pub(super) fn short_dump(&self) -> Dump<'_> {
        self.dump().limit(MOST_TASKS_SHOWN)
    }
}

/// Notices a poller that is asked to wait, again and again, and neither does nor moves its clock.
#[derive(Default)]
pub(super) struct Standstill {
    clock: Instant,
    polls: u32,
    #[cfg(feature = "std")]
    since: Option<std::time::Instant>,
}

impl Standstill {
    /// Call it after each poll that was to wait. Returns whether more of them would be in vain.
    pub(super) fn is_final(&mut self, scheduler: &Scheduler) -> bool {
        if scheduler.has_ready() || self.clock != scheduler.now.get() {
            *self = Self { clock: scheduler.now.get(), ..Self::default() };
        }
        self.polls = self.polls.saturating_add(1);
        // A virtual clock stands still too, but its poller does not return this often.
        #[cfg(feature = "std")]
        return self.polls > 16
            && self.since.get_or_insert_with(std::time::Instant::now).elapsed() > SHORT_WAIT;
        #[cfg(not(feature = "std"))]
        return self.polls > 1 << 20;
    }
}
