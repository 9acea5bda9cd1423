//! Keeping the poller's watches in step with the wait set.

#![allow(unsafe_code)]

use core::cell::RefCell;

use super::Scheduler;
use crate::base::unwind::Defer;
use crate::base::{Result, usage};
use crate::kernel::block::TaskPtr;
use crate::kernel::queues::{Change, Entry};
use crate::poller::{Interest, Source, Watch};

impl Scheduler {
    /// Adds a waiter, and has the poller watch its source. It is added even if that fails.
    ///
    /// # Safety
    /// `entry` is new, and stays in place until [`Scheduler::remove_watchers`].
    #[inline]
    pub(in crate::kernel) unsafe fn add_watcher(&self, entry: &Entry<TaskPtr>) -> Result<()> {
        usage::SOURCES.note();
        // SAFETY: as the caller promises.
        self.watch(self.waiters(|waiters| unsafe { waiters.insert(entry) }))
    }

    /// # Safety
    /// Each of `entries` has been added.
    pub(in crate::kernel) unsafe fn remove_watchers<'a>(
        &self,
        entries: impl Iterator<Item = &'a Entry<TaskPtr>>,
    ) {
        let entries = RefCell::new(entries);
        let next = || {
            let entry = entries.borrow_mut().next()?;
            // SAFETY: as the caller promises.
            Some((*entry.source(), self.waiters(|waiters| unsafe { waiters.remove(entry) })))
        };
        // If the poller panics, the remaining entries must still leave the set.
        let _finish = Defer(|| while next().is_some() {});
        while let Some((source, change)) = next() {
            match change {
                Change::Nothing => {}
                Change::Unwatch => self.unwatch(source),
                // On an error the other waiters are woken, try for themselves, and so learn of it.
                Change::Watch(watch) => {
                    _ = self.watch(watch).is_err() && self.fire(watch, Interest::all())
                }
            }
        }
    }

    /// Wakes the tasks that an event is for, and returns whether there were any.
    #[inline]
    pub(super) fn fire(&self, watch: Watch, ready: Interest) -> bool {
        self.waiters(|waiters| waiters.fire(watch, ready, |task| self.make_ready(task)))
    }

    pub(in crate::kernel) fn close_source(&self, source: Source) {
        if self.fire(Watch::new(source, Interest::all(), u64::MAX), Interest::all()) {
            self.unwatch(source);
            self.alert_embedder();
        }
    }

    #[inline]
    fn watch(&self, watch: Watch) -> Result<()> {
        self.with_poller(|poller| poller.watch(watch))
    }

    pub(in crate::kernel) fn unwatch(&self, source: Source) {
        let _ = self.with_poller(|poller| poller.unwatch(source));
    }
}
