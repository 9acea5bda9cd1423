//! Moving entered `tracing` spans off a thread, and back onto it or another.

use std::vec::Vec;

use tracing_core::dispatcher::{self, Dispatch};
use tracing_core::span::Id;

use crate::base::unwind::Defer;

/// A subscriber that never forgets its current span must not hang the kernel.
const MOST_SPANS: usize = 4096;

/// Spans that are kept open while they are not entered.
pub(crate) struct Spans {
    subscriber: Dispatch,
    /// Innermost first.
    ids: Vec<Id>,
}

impl Spans {
    pub(crate) fn current_id() -> Option<Id> {
        dispatcher::get_default(|subscriber| subscriber.current_span().id().cloned())
    }

    /// Exits the thread's spans until `last` is current, and returns them if there were any.
    pub(crate) fn exit_down_to(last: Option<&Id>) -> Option<Self> {
        let next = || Self::current_id().filter(|id| Some(id) != last);
        let mut spans = next().map(|_| Self::none())?;
        while let Some(id) = next().filter(|_| spans.ids.len() < MOST_SPANS) {
            spans.ids.push(spans.subscriber.clone_span(&id));
            spans.subscriber.exit(&id);
        }
        Some(spans)
    }

    fn none() -> Self {
        Self { subscriber: dispatcher::get_default(Dispatch::clone), ids: Vec::new() }
    }

    pub(crate) fn enter(&self) {
        self.ids.iter().rev().for_each(|id| self.subscriber.enter(id));
    }
}

impl Drop for Spans {
    fn drop(&mut self) {
        self.ids.drain(..).for_each(|id| _ = self.subscriber.try_close(id));
    }
}

/// Makes `f` run in the caller's current span, and under its subscriber, on whichever thread.
pub fn in_current_span<T>(f: impl FnOnce() -> T) -> impl FnOnce() -> T {
    let spans = dispatcher::has_been_set().then(|| {
        let mut spans = Spans::none();
        spans.ids.extend(Spans::current_id().map(|id| spans.subscriber.clone_span(&id)));
        spans
    });
    move || {
        let Some(spans) = spans else { return f() };
        // Closing a span asks the thread's default subscriber to close its parent.
        dispatcher::with_default(&spans.subscriber.clone(), move || {
            spans.enter();
            let _exit = Defer(|| spans.ids.iter().for_each(|id| spans.subscriber.exit(id)));
            f()
        })
    }
}
