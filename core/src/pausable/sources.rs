//! What a job waits on, and how that has changed.

use core::cell::RefCell;
use core::mem;

use crate::base::{Error, Result};
use crate::poller::{Interest, Source};

/// The most sources that one job can have, counting those removed since it last paused.
pub const MAX_SOURCES: usize = 16;

/// At least one of its interests is not empty.
#[derive(Clone, Copy)]
pub(super) struct Entry {
    pub(super) source: Source,
    /// As of the last pause.
    pub(super) before: Interest,
    pub(super) now: Interest,
    /// It has been removed since, so the number may now stand for something else.
    replaced: bool,
}

impl Entry {
    pub(super) fn has_changed(self) -> bool {
        self.before != self.now || self.replaced
    }
}

#[derive(Default)]
pub(super) struct Sources(RefCell<heapless::Vec<Entry, MAX_SOURCES>>);

impl Sources {
    pub(super) fn iter(&self) -> impl Iterator<Item = Entry> {
        (0..).map_while(|index| self.0.borrow().get(index).copied())
    }

    pub(super) fn add(&self, source: Source, now: Interest) -> Result<()> {
        if now.is_empty() {
            return Err(Error::InvalidInput);
        }
        let mut entries = self.0.borrow_mut();
        let Some(entry) = entries.iter_mut().find(|entry| entry.source == source) else {
            let entry = Entry { source, before: Interest::empty(), now, replaced: false };
            return entries.push(entry).map_err(|_| Error::Full);
        };
        entry.now = now;
        Ok(())
    }

    pub(super) fn remove(&self, source: Source) -> bool {
        let mut entries = self.0.borrow_mut();
        let Some(entry) = entries.iter_mut().find(|entry| entry.source == source) else {
            return false;
        };
        entry.replaced = true;
        let waited = !mem::take(&mut entry.now).is_empty();
        entries.retain(|entry| !(entry.before | entry.now).is_empty());
        waited
    }

    /// The caller has seen the changes.
    pub(super) fn settle(&self) {
        self.0.borrow_mut().retain_mut(|entry| {
            (entry.before, entry.replaced) = (entry.now, false);
            !entry.now.is_empty()
        });
    }
}
