//! What a pool keeps for each job, and where that comes from.

use core::cell::{Cell, RefCell};
use core::iter;

use super::erased::Erased;
use crate::base::counted::{Counted, Place};
use crate::base::{Error, Panic, Result};
use crate::inspect::TaskId;
use crate::kernel::{Cx, Priority, WaitQueue};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    Queued,
    /// It was cancelled before it started.
    Revoked,
    Running(TaskId),
    Finished,
}

pub(super) struct Record {
    next: Cell<Option<Counted<Record>>>,
    pub(super) stage: Cell<Stage>,
    /// The worker that runs it. A joiner's `Wait` points here, so reports name the worker even if the
    /// job starts after the wait does.
    pub(super) worker: Cell<Option<TaskId>>,
    pub(super) has_handle: Cell<bool>,
    pub(super) priority: Cell<Priority>,
    /// Calls the function, or with no `Cx` drops it.
    pub(super) run: Cell<fn(&Record, Option<&Cx>)>,
    /// The function, and later its result. No user code runs while it is borrowed.
    pub(super) payload: RefCell<Erased>,
    pub(super) panic: Cell<Option<Panic>>,
    pub(super) joiners: WaitQueue,
}

impl Record {
    fn new() -> Self {
        Self {
            next: Cell::new(None),
            stage: Cell::new(Stage::Finished),
            worker: Cell::new(None),
            has_handle: Cell::new(false),
            priority: Cell::new(Priority::Normal),
            run: Cell::new(|_, _| ()),
            payload: RefCell::new(Erased::empty()),
            panic: Cell::new(None),
            joiners: WaitQueue::new(),
        }
    }

    /// Makes this spare record a queued job with a handle.
    #[inline]
    pub(super) fn fill<F, T>(&self, function: F, priority: Priority)
    where
        F: FnOnce(&Cx) -> T + 'static,
        T: 'static,
    {
        self.payload.borrow_mut().put(function);
        self.stage.set(Stage::Queued);
        self.has_handle.set(true);
        self.priority.set(priority);
        self.run.set(|record, cx| {
            let function = record.payload.borrow_mut().take::<F>();
            let Some((function, cx)) = function.zip(cx) else { return };
            let value = function(cx);
            if record.has_handle.get() {
                record.payload.borrow_mut().put(value);
            }
        });
    }
}

/// Records, first in and first out. Each is in at most one list.
#[derive(Default)]
pub(super) struct List {
    front: Cell<Option<Counted<Record>>>,
    back: Cell<Option<Counted<Record>>>,
}

impl List {
    #[inline]
    pub(super) fn push(&self, record: Counted<Record>) {
        match self.back.replace(Some(record.clone())) {
            Some(back) => back.next.set(Some(record)),
            None => self.front.set(Some(record)),
        }
    }

    #[inline]
    pub(super) fn pop(&self) -> Option<Counted<Record>> {
        let record = self.front.take()?;
        match record.next.take() {
            None => self.back.set(None),
            next => self.front.set(next),
        }
        Some(record)
    }

    /// Marks every job as cancelled.
    pub(super) fn revoke(&self) {
        let all = Self { front: Cell::new(self.front.take()), back: Cell::new(self.back.take()) };
        while let Some(record) = all.pop() {
            record.stage.set(Stage::Revoked);
            self.push(record);
        }
    }
}

/// The records that no job has. The one used last comes first, since it is in the cache.
pub(super) struct Spares {
    top: Cell<Option<Counted<Record>>>,
    count: Cell<usize>,
    /// How many there are in all, unless they come from the heap.
    pub(super) fixed: Option<usize>,
}

impl Spares {
    #[cfg(feature = "alloc")]
    pub(super) fn on_heap() -> Self {
        Self { top: Cell::new(None), count: Cell::new(0), fixed: None }
    }

    pub(super) fn within(places: &'static [Place<Record>]) -> Self {
        let spares = Self { top: Cell::new(None), count: Cell::new(0), fixed: Some(places.len()) };
        places.iter().flat_map(|place| place.claim(Record::new)).for_each(|one| spares.push(one));
        spares
    }

    #[inline]
    fn push(&self, record: Counted<Record>) {
        record.next.set(self.top.take());
        self.top.set(Some(record));
        self.count.update(|count| count + 1);
    }

    #[inline]
    fn pop(&self) -> Option<Counted<Record>> {
        let record = self.top.take()?;
        self.top.set(record.next.take());
        self.count.update(|count| count - 1);
        Some(record)
    }

    #[cold]
    fn make(&self) -> Result<Counted<Record>> {
        #[cfg(feature = "alloc")]
        if self.fixed.is_none() {
            return Ok(Counted::new(Record::new()));
        }
        Err(Error::NoStorage)
    }

    #[inline]
    pub(super) fn take(&self) -> Result<Counted<Record>> {
        self.pop().map_or_else(|| self.make(), Ok)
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
