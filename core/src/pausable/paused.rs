//! The caller's handle to a job.

#![allow(unsafe_code)]

use core::fmt;
use core::ptr::NonNull;

use super::JobPool;
use super::sources::{Entry, Sources};
use crate::base::{Failure, unwind};
use crate::coroutine::{Coroutine, Resumed, Yielder};
use crate::poller::{Interest, Source};

/// What a paused job is told.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Order {
    Resume,
    Cancel,
}

/// What a job yields. Only [`LentSources::pause`] makes one, so the sources outlast the pause.
pub(super) struct LentSources(NonNull<Sources>);

impl LentSources {
    #[track_caller]
    pub(super) fn pause(yielder: &Yielder<Order, Self>, sources: &Sources) -> Order {
        yielder.suspend(Self(sources.into()))
    }
}

/// How a job gave control back.
#[derive(Debug)]
#[must_use = "dropping a paused job cancels it"]
pub enum Progress<T> {
    /// It has returned, and its coroutine is back in the pool.
    Finished(T),
    /// It has paused.
    Paused(Paused<T>),
}

/// A job that has paused. Dropping it [cancels](Paused::cancel) it.
pub struct Paused<T> {
    /// `None` only while it is dropped.
    coroutine: Option<Coroutine<Order, LentSources, T>>,
    /// On the job's stack, while it is suspended.
    sources: Option<NonNull<Sources>>,
    pool: JobPool,
}

impl<T> Paused<T> {
    pub(super) fn unstarted(coroutine: Coroutine<Order, LentSources, T>, pool: JobPool) -> Self {
        Self { coroutine: Some(coroutine), sources: None, pool }
    }

    /// Runs the job until it finishes or pauses again.
    ///
    /// # Panics
    /// If the job does. Its coroutine goes back to the pool.
    pub fn resume(mut self) -> Progress<T> {
        self.run(Order::Resume).map_or(Progress::Paused(self), Progress::Finished)
    }

    /// Runs the job to its end, with every [`pause`](super::JobCx::pause) failing, and returns its
    /// result. Nothing is unwound, so destructors run under `panic = "abort"` too.
    ///
    /// # Panics
    /// As [`resume`](Self::resume).
    pub fn cancel(mut self) -> T {
        self.run(Order::Cancel).expect("a cancelled job cannot pause")
    }

    fn run(&mut self, order: Order) -> Option<T> {
        self.sources = None;
        match self.coroutine.as_mut()?.resume(order) {
            Ok(Resumed::Yielded(LentSources(sources))) => self.sources = Some(sources),
            Ok(Resumed::Returned(value)) => return Some(value),
            Err(Failure::Panicked(panic)) => panic.resume(),
            Err(_) => unreachable!("a finished job was resumed"),
        }
        None
    }

    fn entries(&self) -> impl Iterator<Item = Entry> {
        // SAFETY: the job is suspended in a call that borrows them, and resuming it takes `&mut`.
        self.sources.into_iter().flat_map(|sources| unsafe { sources.as_ref() }.iter())
    }

    /// All that the job waits on. With none, resume it whenever it suits.
    pub fn sources(&self) -> impl Iterator<Item = (Source, Interest)> {
        self.entries().filter(|one| !one.now.is_empty()).map(|one| (one.source, one.now))
    }

    /// The sources that are new since the pause before. Act on [`removed`](Self::removed) first: a
    /// source that was changed, or removed and added again, is in both.
    pub fn added(&self) -> impl Iterator<Item = (Source, Interest)> {
        let added = self.entries().filter(|one| one.has_changed() && !one.now.is_empty());
        added.map(|one| (one.source, one.now))
    }

    /// The sources of the pause before that have been removed or changed.
    pub fn removed(&self) -> impl Iterator<Item = Source> {
        self.entries()
            .filter(|one| one.has_changed() && !one.before.is_empty())
            .map(|one| one.source)
    }
}

impl<T> Drop for Paused<T> {
    fn drop(&mut self) {
        if self.sources.is_some() {
            unwind::discard(unwind::catch(|| self.run(Order::Cancel)));
        }
        self.pool.take_back(self.coroutine.take().and_then(Coroutine::into_stack));
    }
}

impl<T> fmt::Debug for Paused<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Paused").field("sources", &self.sources().count()).finish_non_exhaustive()
    }
}
