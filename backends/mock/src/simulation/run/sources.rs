//! The sources of one process, which the test makes ready.

use std::collections::BTreeMap;

use cokern::poller::{Events, Interest, Source, Watch};

#[derive(Default)]
pub(super) struct Sources {
    /// Readiness that no watch has reported yet.
    ready: BTreeMap<Source, Interest>,
    /// By source and thread.
    watches: BTreeMap<(Source, usize), Watch>,
    /// By thread, the watches that its next poll reports.
    due: BTreeMap<usize, Vec<Source>>,
}

impl Sources {
    /// Returns the threads that have to poll.
    pub(super) fn trigger(&mut self, source: Source, ready: Interest) -> Vec<usize> {
        *self.ready.entry(source).or_default() |= ready;
        let watchers = self.watches.range((source, 0)..=(source, usize::MAX));
        let threads = Vec::from_iter(watchers.map(|((_, thread), _)| *thread));
        threads.iter().for_each(|thread| self.due.entry(*thread).or_default().push(source));
        threads
    }

    pub(super) fn watch(&mut self, thread: usize, watch: Watch) {
        self.watches.insert((watch.source(), thread), watch);
        if self.ready.contains_key(&watch.source()) {
            self.due.entry(thread).or_default().push(watch.source());
        }
    }

    pub(super) fn unwatch(&mut self, thread: usize, source: Source) {
        self.watches.remove(&(source, thread));
    }

    #[inline]
    pub(super) fn has_due(&self, thread: usize) -> bool {
        !self.due.is_empty() && self.due.contains_key(&thread)
    }

    /// Takes out the watches of `thread` that are due, with what each is to report.
    pub(super) fn take_due(&mut self, thread: usize) -> Due {
        let mut due = Vec::new();
        for source in self.due.remove(&thread).unwrap_or_default() {
            if let (Some(&watch), Some(ready)) =
                (self.watches.get(&(source, thread)), self.ready.get_mut(&source))
                && ready.intersects(watch.interest())
            {
                due.push((watch, *ready & watch.interest()));
                *ready -= watch.interest();
                self.unwatch(thread, source);
            }
        }
        Due(due)
    }
}

/// Apart from `Sources`, since the kernel may start a watch while it hears of another.
pub(super) struct Due(Vec<(Watch, Interest)>);

impl Due {
    pub(super) fn report(self, events: &mut Events<'_>) {
        self.0.into_iter().for_each(|(watch, ready)| events.push(watch, ready));
    }
}
