//! The end of a kernel: cancelling its tasks, waiting for them, and giving up on them.

use core::time::Duration;

use super::Kernel;
use crate::base::{Error, Failure, Instant, Result, unwind};
use crate::kernel::blocking::{Cx, Drained};
use crate::kernel::sched::Budget;

/// After this long, a shutdown that has no limit says what it waits for.
#[cfg(feature = "std")]
const SILENT_WAIT: Duration = Duration::from_secs(5);
/// The limit where waiting would hold up something else: a panic, or a shutdown that has failed.
const SHORT_WAIT: Duration = Duration::from_secs(1);
/// How often the tasks that remain lose their shields, since their clean-up may raise new ones.
const LAST_ROUNDS: usize = 16;

impl<P> Kernel<P> {
    /// Cancels every task and refuses new ones, except in scopes. It runs nothing: an embedder that owns
    /// the loop goes on stepping until the kernel [`is_finished`](crate::kernel::Step::is_finished).
    pub fn close(&mut self) {
        self.close_by(Instant::NEVER);
    }

    /// [`Kernel::close`], for an embedder that will give up on the tasks at `deadline`.
    #[doc(hidden)]
    pub fn close_by(&mut self, deadline: Instant) {
        self.cx().scheduler().close(deadline);
    }

    /// [Closes](Kernel::close) the kernel, and runs its tasks to their end for at most `grace`. With
    /// `Duration::MAX`, those that take over five seconds are named on standard error. To let them
    /// finish their work first, [`drain`](Kernel::drain) it.
    ///
    /// # Errors
    /// [`Error::TimedOut`] if tasks remain, which [`Cx::dump`] names. That is also the error if the
    /// poller neither waits nor moves its clock for a second, as a frame loop's does not once the
    /// frames have stopped. Otherwise as [`run`](Kernel::run).
    pub fn shutdown(&mut self, grace: Duration) -> Result<(), Failure> {
        self.grace = None;
        let now = self.cx().now();
        let deadline = now + grace;
        self.close_by(deadline);
        #[cfg(feature = "std")]
        if deadline == Instant::NEVER {
            match self.run_until(None, Some(now + SILENT_WAIT)) {
                Err(Failure::Error(Error::TimedOut)) if self.cx().now() >= now + SILENT_WAIT => {
                    self.cx().scheduler().report_slow_shutdown();
                }
                outcome => return outcome,
            }
        }
        self.run_until(None, Some(deadline))
    }

    /// [Begins a drain](Cx::begin_drain), runs the tasks until they have ended or `grace` is over, and
    /// then [shuts down](Kernel::shutdown). The tasks which that cancels have as long again to clean up,
    /// and at least a second. Tasks that nothing could wake are cancelled without a wait.
    ///
    /// # Errors
    /// As [`shutdown`](Kernel::shutdown).
    pub fn drain(&mut self, grace: Duration) -> Result<Drained, Failure> {
        let deadline = self.cx().now() + grace;
        self.cx().begin_drain();
        match self.run_until(None, Some(deadline)) {
            Ok(()) | Err(Failure::Deadlock(_) | Failure::Error(Error::TimedOut)) => {}
            Err(failure) => return Err(failure),
        }
        let cancelled = self.cx().counters().live;
        self.shutdown(grace.max(SHORT_WAIT)).map(|()| Drained { cancelled })
    }

    /// All that dropping it does to its tasks.
    #[doc(hidden)]
    pub fn end_tasks(&mut self) {
        let cx = self.cx().clone();
        let scheduler = cx.scheduler();
        let limit = if unwind::panicking() { SHORT_WAIT } else { Duration::MAX };
        scheduler.give_up(|| {
            match self.grace.map_or(Ok(()), |grace| self.shutdown(grace.min(limit))) {
                // In the child of a `fork`, the tasks are the parent's business.
                Ok(()) | Err(Failure::Error(Error::Forked)) => {}
                Err(Failure::Error(error)) => scheduler.report(format_args!(
                    "a kernel's last shutdown failed: {error}\n{}",
                    scheduler.short_dump()
                )),
                Err(failure) => {
                    scheduler.report(format_args!("a kernel's last shutdown failed: {failure}"))
                }
            }
            let end = cx.now() + SHORT_WAIT;
            for _ in 0..LAST_ROUNDS {
                let live = cx.counters().live;
                if live == 0 || scheduler.now() >= end {
                    break;
                }
                scheduler.cancel_through_shields();
                if self.step(Budget::slices(2 * live)).is_err() {
                    break;
                }
            }
        });
    }
}

impl Cx {
    /// Once the kernel is closed: when its embedder gives up on the tasks, or else [`Instant::NEVER`].
    #[cfg(feature = "std")]
    #[doc(hidden)]
    pub fn closes_by(&self) -> Option<Instant> {
        self.scheduler().closes_by()
    }
}
