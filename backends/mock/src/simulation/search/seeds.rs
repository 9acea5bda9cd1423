//! Sharing a range of seeds between threads and shards.

use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::progress::Progress;

/// This shard's seeds, and how far its threads have come. Runs are numbered from zero.
pub(super) struct Seeds {
    first: u64,
    stride: u64,
    pub(super) count: u64,
    next: AtomicU64,
    /// The first run that is known to fail, or else `count`.
    end: AtomicU64,
}

impl Seeds {
    /// Every `stride`th of `range`, from the `index`th.
    pub(super) fn new(range: &RangeInclusive<u64>, (index, stride): (u64, u64)) -> Self {
        let first = range.start().checked_add(index).filter(|first| range.contains(first));
        let count = first.map_or(0, |first| ((range.end() - first) / stride).saturating_add(1));
        Self { first: first.unwrap_or(0), stride, count, next: 0.into(), end: count.into() }
    }

    pub(super) fn seed(&self, run: u64) -> u64 {
        self.first + run * self.stride
    }

    /// Tries seeds up to the first one known to fail. Every earlier seed is tried by some thread,
    /// so the lowest failure does not depend on the number of threads or their speed.
    pub(super) fn search<E>(
        &self,
        mut progress: Option<Progress>,
        attempt: impl Fn(u64) -> Result<(), E>,
    ) -> Option<(u64, E)> {
        loop {
            let run = Some(self.next.fetch_add(1, Relaxed))
                .filter(|run| *run < self.end.load(Relaxed))?;
            if let Err(failure) = attempt(self.seed(run)) {
                self.end.fetch_min(run, Relaxed);
                return Some((run, failure));
            }
            progress.iter_mut().for_each(|progress| progress.update(run + 1));
        }
    }
}
