//! What a job waits on, and how that has changed.

use core::cell::Cell;

use crate::base::{Error, Result};
use crate::poller::{Interest, Source};

/// The most sources that one job can have, counting those removed since it last paused.
pub const MAX_SOURCES: usize = 16;

/// Free if both interests are empty.
#[derive(Clone, Copy)]
pub(super) struct Entry {
    pub(super) source: Source,
    /// As of the last pause.
    pub(super) before: Interest,
    pub(super) now: Interest,
    /// It has been removed since, so the number may now stand for something else.
    pub(super) replaced: bool,
}

impl Entry {
    const FREE: Self = Self {
        source: Source(0),
        before: Interest::empty(),
        now: Interest::empty(),
        replaced: false,
    };

    fn is_free(self) -> bool {
        (self.before | self.now).is_empty()
    }

    pub(super) fn has_changed(self) -> bool {
        self.before != self.now || self.replaced
    }
}

pub(super) struct Sources([Cell<Entry>; MAX_SOURCES]);

impl Sources {
    pub(super) fn new() -> Self {
        Self([const { Cell::new(Entry::FREE) }; MAX_SOURCES])
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = Entry> {
        self.0.iter().map(Cell::get)
    }

    fn find(&self, source: Source) -> Option<&Cell<Entry>> {
        self.0.iter().find(|entry| entry.get().source == source && !entry.get().is_free())
    }

    pub(super) fn add(&self, source: Source, interest: Interest) -> Result<()> {
        if interest.is_empty() {
            return Err(Error::InvalidInput);
        }
        let entry = self.find(source).or_else(|| self.0.iter().find(|entry| entry.get().is_free()));
        entry.ok_or(Error::Full)?.update(|entry| Entry { source, now: interest, ..entry });
        Ok(())
    }

    pub(super) fn remove(&self, source: Source) -> bool {
        let entry = self.find(source).filter(|entry| !entry.get().now.is_empty());
        let removed = |entry| Entry { now: Interest::empty(), replaced: true, ..entry };
        entry.map(|entry| entry.update(removed)).is_some()
    }

    /// The caller has seen the changes.
    pub(super) fn settle(&self) {
        for entry in &self.0 {
            entry.update(|entry| Entry { before: entry.now, replaced: false, ..entry });
        }
    }
}
