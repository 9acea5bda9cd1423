//! Waiting on the poller's sources.

#![allow(unsafe_code)]

use core::cell::Cell;
use core::{fmt, slice};

use super::Cx;
use crate::base::unwind::Defer;
use crate::base::{Error, LARGE_FRAME, Result, probe_stack};
use crate::kernel::block::{TaskPtr, Wait};
use crate::kernel::queues::Entry;
use crate::poller::{Interest, Source};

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
        self.0.ready()
    }
}

impl fmt::Debug for Watcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Watcher").field(self.0.source()).field(&self.0.interest()).finish()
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
    #[cfg_attr(microcontroller, inline(always))]
    pub fn wait(&self, source: Source, interest: Interest) -> Result<Interest> {
        probe_stack(LARGE_FRAME);
        self.wait_on(source, interest)
    }

    #[cfg_attr(microcontroller, inline(never))]
    #[cfg_attr(not(microcontroller), inline(always))]
    #[track_caller]
    fn wait_on(&self, source: Source, interest: Interest) -> Result<Interest> {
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
        // SAFETY: the task is not kept.
        unsafe { self.blockable() }?;
        let scheduler = self.scheduler();
        for Watcher(entry) in &mut *watchers {
            if entry.interest().is_empty() {
                return Err(Error::InvalidInput);
            }
            *entry = Entry::new(*entry.source(), entry.interest());
        }
        let (entries, added) = (watchers.iter().map(|watcher| &watcher.0), Cell::new(0));
        let wait = watchers.first().map_or(*wait, |first| wait.for_source(first.0.source()));
        let idle = || entries.clone().all(|entry| entry.ready().is_empty());
        // SAFETY: the entries are removed while they are still borrowed. `check` is user code, so the
        // task is looked up after it, and the entries name it only while it is parked (invariant 2).
        unsafe {
            let _remove = Defer(|| scheduler.remove_watchers(entries.clone().take(added.get())));
            for entry in entries.clone() {
                added.update(|count| count + 1);
                scheduler.add_watcher(entry)?;
            }
            // An event may come while `check` blocks.
            while idle() && !check() && idle() {
                let task = self.blockable()?;
                entries.clone().for_each(|entry| entry.set_owner(Some(task)));
                let parked = self.park_once(task, &wait);
                entries.clone().for_each(|entry| entry.set_owner(None));
                parked?;
            }
        }
        Ok(())
    }

    /// Ends the watch on `source`, and wakes all who wait on it as if it were ready in every way.
    /// A backend does this when it closes the source.
    pub fn wake_source(&self, source: Source) {
        self.scheduler().close_source(source);
    }

    /// [`wake_source`](Cx::wake_source), which calls [`unwatch`](crate::Poller::unwatch) even if nobody
    /// waits. So a poller that keeps a descriptor registered between watches hears of its close.
    pub fn release_source(&self, source: Source) {
        self.wake_source(source);
        self.scheduler().unwatch(source);
    }
}
