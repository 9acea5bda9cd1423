//! What a pool keeps for each job, and where that comes from.

use core::cell::Cell;
use core::{iter, mem};

use super::erased::Erased;
use crate::base::counted::{Counted, Place};
use crate::base::{Error, Panic, Result};
use crate::inspect::TaskId;
use crate::kernel::{Cx, Priority, Ranked, WaitQueue};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Stage {
    Queued,
    /// It was cancelled before it started.
    Revoked,
    Running,
    #[default]
    Finished,
}

#[derive(Default)]
pub(super) struct Record {
    next: Link,
    pub(super) stage: Cell<Stage>,
    /// The worker that runs it. A joiner's `Wait` points here, so reports name the worker even if the
    /// job starts after the wait does.
    pub(super) worker: Cell<Option<TaskId>>,
    pub(super) has_handle: Cell<bool>,
    pub(super) priority: Cell<Priority>,
    /// The function, and later its result.
    pub(super) payload: Erased,
    pub(super) panic: Cell<Option<Panic>>,
    pub(super) joiners: WaitQueue,
}

impl Record {
    /// Makes this spare record a queued job with a handle.
    #[inline]
    pub(super) fn fill<F, T>(&self, function: F, priority: Priority)
    where
        F: FnOnce(&Cx) -> T + 'static,
        T: 'static,
    {
        self.payload.put_function(function);
        self.stage.set(Stage::Queued);
        self.has_handle.set(true);
        self.priority.set(priority);
    }
}

/// Owns the first record of a chain. Each record is in at most one.
#[derive(Default)]
struct Link(Cell<Option<Counted<Record>>>);

impl Link {
    #[inline]
    fn take(&self) -> Option<Counted<Record>> {
        self.0.take()
    }

    fn get(&self) -> Option<Counted<Record>> {
        self.take().inspect(|record| self.fill(Some(record.clone())))
    }

    /// Sets a link that is empty. `Cell::set` would test for an old record to drop.
    #[inline]
    fn fill(&self, record: Option<Counted<Record>>) {
        let old = self.0.replace(record);
        debug_assert!(old.is_none());
        mem::forget(old);
    }
}

/// Records, first in and first out.
#[derive(Default)]
struct List {
    front: Link,
    back: Link,
}

impl List {
    #[inline]
    fn push(&self, record: Counted<Record>) {
        match self.back.0.replace(Some(record.clone())) {
            Some(back) => back.next.fill(Some(record)),
            None => self.front.fill(Some(record)),
        }
    }

    #[inline]
    fn pop(&self) -> Option<Counted<Record>> {
        let record = self.front.take()?;
        match record.next.take() {
            None => drop(self.back.take()),
            next => self.front.fill(next),
        }
        Some(record)
    }
}

/// The jobs that have not started.
#[derive(Default)]
pub(super) struct Queue {
    lists: Ranked<List>,
    /// How many are not of normal priority. While none is, there are no turns to keep.
    ranked: Cell<usize>,
}

impl Queue {
    #[inline]
    pub(super) fn push(&self, job: Counted<Record>, priority: Priority) {
        self.ranked.update(|count| count + usize::from(priority != Priority::Normal));
        self.lists.of(priority).push(job);
    }

    #[inline]
    pub(super) fn pop(&self) -> Option<Counted<Record>> {
        if self.ranked.get() == 0 {
            return self.lists.of(Priority::Normal).pop();
        }
        let job = self.lists.serve(List::pop)?;
        self.ranked.update(|count| count - usize::from(job.priority.get() != Priority::Normal));
        Some(job)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.lists.iter().all(|list| list.front.get().is_none())
    }

    /// Marks every job as cancelled.
    pub(super) fn revoke(&self) {
        for list in self.lists.iter() {
            let jobs = iter::successors(list.front.get(), |job| job.next.get());
            jobs.for_each(|job| job.stage.set(Stage::Revoked));
        }
    }
}

/// The records that no job has. The one used last comes first, since it is in the cache.
#[derive(Default)]
pub(super) struct Spares {
    top: Link,
    count: Cell<usize>,
    /// How many there are in all, unless they come from the heap.
    pub(super) fixed: Option<usize>,
}

impl Spares {
    pub(super) fn within(places: &'static [Place<Record>]) -> Self {
        let spares = Self { top: Link::default(), count: Cell::new(0), fixed: Some(places.len()) };
        places
            .iter()
            .flat_map(|place| place.claim(Record::default))
            .for_each(|one| spares.push(one));
        spares
    }

    #[inline]
    fn push(&self, record: Counted<Record>) {
        record.next.fill(self.top.take());
        self.top.fill(Some(record));
        self.count.update(|count| count + 1);
    }

    #[inline]
    pub(super) fn pop(&self) -> Option<Counted<Record>> {
        let record = self.top.take()?;
        self.top.fill(record.next.take());
        self.count.update(|count| count - 1);
        Some(record)
    }

    pub(super) fn make(&self) -> Result<Counted<Record>> {
        #[cfg(feature = "alloc")]
        if self.fixed.is_none() {
            return Ok(Counted::new(Record::default()));
        }
        Err(Error::NoStorage)
    }

    /// Takes back an empty record, but frees it if there are `enough`.
    #[inline]
    pub(super) fn keep(&self, record: Counted<Record>, enough: usize) {
        if self.count.get() < enough || self.fixed.is_some() {
            self.push(record);
        }
    }

    /// Makes or frees records on the heap until there are `count`.
    pub(super) fn resize(&self, count: usize) {
        while self.fixed.is_none() && self.count.get() > count {
            self.pop();
        }
        while self.count.get() < count
            && let Ok(record) = self.make()
        {
            self.push(record);
        }
    }
}

impl Drop for Spares {
    /// One by one, or a long chain would overflow the stack.
    fn drop(&mut self) {
        iter::from_fn(|| self.pop()).for_each(drop);
    }
}
