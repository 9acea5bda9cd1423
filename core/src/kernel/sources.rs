//! Waiting on the poller's sources.

use core::cell::Cell;
use core::{fmt, slice};

use super::scheduler::Scheduler;
use super::wait_set::{Change, Entry};
use super::{Cx, TaskPtr, Wait};
use crate::base::unwind::Defer;
use crate::base::{Error, Result, usage};
use crate::poller::{Interest, Source, Watch};

/// One source of a [`Cx::park_on`].
pub struct Watcher(Entry<TaskPtr>);

impl Watcher {
    /// Waits for `source` to be ready in one of the ways of `interest`.
    #[inline]
    pub const fn new(source: Source, interest: Interest) -> Self {
        Self(Entry::new(source, interest))
    }

    /// How the last wait found the source ready; empty if it did not.
    #[inline]
    pub fn ready(&self) -> Interest {
        self.0.ready.get()
    }
}

impl fmt::Debug for Watcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Watcher").field(&self.0.source).field(&self.0.interest).finish()
    }
}

impl Cx {
    /// Blocks until the poller reports `source` as ready, and returns in which of the ways of
    /// `interest`. The report may be spurious. Any number of tasks may wait on one source.
    ///
    /// # Errors
    /// The poller's, if it cannot watch the source; [`Error::InvalidInput`] for an empty interest;
    /// otherwise as [any blocking call](Cx#errors-of-blocking-calls).
    #[track_caller]
    pub fn wait(&self, source: Source, interest: Interest) -> Result<Interest> {
        self.checkpoint("wait")?;
        let mut watcher = Watcher::new(source, interest);
        self.park_on(&Wait::new("wait"), slice::from_mut(&mut watcher))?;
        Ok(watcher.ready())
    }

    /// Blocks until at least one of `watchers` is [`ready`](Watcher::ready).
    ///
    /// This is how to build a blocking call on sources. Start it with [`Cx::checkpoint`].
    ///
    /// # Errors
    /// As [`Cx::wait`], and [`Error::TimedOut`] at the wait's [`until`](Wait::until).
    #[inline]
    pub fn park_on(&self, wait: &Wait<'_>, watchers: &mut [Watcher]) -> Result<()> {
        self.park_on_until(wait, watchers, || false)
    }

    /// [`Cx::park_on`], which also ends once `check` is true. That is called before each park, so a
    /// [`waker`](Cx::waker) can end the wait.
    ///
    /// # Errors
    /// As [`Cx::park_on`].
    #[doc(hidden)]
    #[inline]
    pub fn park_on_until(
        &self,
        wait: &Wait<'_>,
        watchers: &mut [Watcher],
        mut check: impl FnMut() -> bool,
    ) -> Result<()> {
        self.blockable()?;
        let scheduler = self.scheduler();
        for Watcher(entry) in &mut *watchers {
            if entry.interest.is_empty() {
                return Err(Error::InvalidInput);
            }
            *entry = Entry::new(entry.source, entry.interest);
        }
        let (watchers, inserted) = (&*watchers, Cell::new(0));
        usage::SOURCES.note();
        let _leave = Defer(|| scheduler.leave(&watchers[..inserted.get()]));
        for Watcher(entry) in watchers {
            // SAFETY: `_leave` removes it while it is still borrowed.
            let watch = scheduler.waiters(|waiters| unsafe { waiters.insert(entry) });
            inserted.update(|count| count + 1);
            scheduler.watch(watch)?;
        }
        let wait = watchers.first().map_or(*wait, |first| wait.for_source(&first.0.source));
        let idle = || watchers.iter().all(|watcher| watcher.ready().is_empty());
        let set_owner = |owner| watchers.iter().for_each(|watcher| watcher.0.owner.set(owner));
        // `check` may block while an event comes. It may also suspend a coroutine, which outlives
        // the task, so the entries name a task only while that is parked here.
        while idle() && !check() && idle() {
            let task = self.blockable()?;
            set_owner(Some(task));
            // SAFETY: `blockable` has shown that we run on the task.
            let parked = unsafe { self.park_once(task, &wait) };
            set_owner(None);
            parked?;
        }
        Ok(())
    }

    /// Ends the watch on `source`, and wakes all who wait on it as if it were ready in every way.
    /// A backend does this when it closes the source.
    pub fn wake_source(&self, source: Source) {
        let scheduler = self.scheduler();
        if scheduler.fire(Watch::new(source, Interest::all(), u64::MAX), Interest::all()) {
            scheduler.unwatch(source);
            scheduler.alert_host();
        }
    }
}

impl Scheduler {
    /// Whether it ended any wait.
    #[inline]
    pub(super) fn fire(&self, watch: Watch, ready: Interest) -> bool {
        self.waiters(|waiters| waiters.fire(watch, ready, |task| self.wake_quietly(task)))
    }

    #[inline]
    fn watch(&self, watch: Watch) -> Result<()> {
        self.with_poller(|poller| poller.watch(watch))
    }

    fn unwatch(&self, source: Source) {
        let _ = self.with_poller(|poller| poller.unwatch(source));
    }

    fn leave(&self, watchers: &[Watcher]) {
        let rest = Cell::new(watchers);
        let next = || {
            let (Watcher(entry), others) = rest.get().split_first()?;
            rest.set(others);
            // SAFETY: `park_on` has inserted it.
            Some((entry.source, self.waiters(|waiters| unsafe { waiters.remove(entry) })))
        };
        // If the poller panics, the remaining entries must still leave the set.
        let _finish = Defer(|| while next().is_some() {});
        while let Some((source, change)) = next() {
            match change {
                Change::Nothing => {}
                Change::Unwatch => self.unwatch(source),
                Change::Watch(watch) => self.renew(watch),
            }
        }
    }

    fn renew(&self, watch: Watch) {
        if self.watch(watch).is_err() {
            // The waiters will try for themselves, and so learn of the error.
            self.fire(watch, Interest::all());
        }
    }
}
