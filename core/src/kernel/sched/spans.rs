//! Keeping `tracing` spans with their task.
//!
//! A subscriber keeps one stack of entered spans for each thread. So once there is a subscriber,
//! every switch goes through the loop, which exits the spans of the task that stops and enters
//! those of the next. Until then the loop only tests a flag.

#![allow(unsafe_code)]

use core::cell::{Cell, RefCell};
use core::ptr::NonNull;
use std::collections::BTreeMap;
use std::sync::Once;

use tracing_core::callsite::{self, Callsite};
use tracing_core::dispatcher::has_been_set;
use tracing_core::field::FieldSet;
use tracing_core::span::Id;
use tracing_core::{Interest, Kind, Level, Metadata};

use super::Scheduler;
use crate::inspect::{Spans, TaskId};
use crate::kernel::queues::Pace;

/// The spans of the tasks that are not running.
pub(super) struct TaskSpans(RefCell<BTreeMap<TaskId, Spans>>);

impl TaskSpans {
    pub(super) const fn new() -> Self {
        Self(RefCell::new(BTreeMap::new()))
    }
}

std::thread_local! {
    /// The pace of the kernel whose tasks are handing over directly. Each round clears it at its end.
    static DIRECT: Cell<Option<NonNull<Pace>>> = const { Cell::new(None) };
}

/// Sets [`DIRECT`], and returns whether it was. That kernel goes back to its loop, and looks again.
fn set_direct(next: Option<&Pace>) -> bool {
    // SAFETY: the round that set it is still in progress, so its kernel is alive.
    DIRECT
        .replace(next.map(NonNull::from))
        .map(|pace| unsafe { pace.as_ref() }.end_round())
        .is_some()
}

/// A callsite that exists only because `tracing` tells each callsite of each new subscriber. So a task
/// that sets one is noticed before it switches, with no check in the hand-over.
struct NewSubscribers;

impl Callsite for NewSubscribers {
    fn set_interest(&self, _: Interest) {
        set_direct(None);
    }

    fn metadata(&self) -> &Metadata<'_> {
        static METADATA: Metadata<'static> = {
            let fields = FieldSet::new(&[], tracing_core::identify_callsite!(&NewSubscribers));
            Metadata::new(
                "new subscribers",
                "cokern",
                Level::TRACE,
                None,
                None,
                None,
                fields,
                Kind::HINT,
            )
        };
        &METADATA
    }
}

/// Call it before a kernel first runs.
pub(super) fn listen_for_subscribers() {
    static LISTENING: Once = Once::new();
    LISTENING.call_once(|| callsite::register(&NewSubscribers));
}

/// What the loop needs to move spans during one round.
pub(super) struct Round {
    traced: bool,
    /// The embedder's own span, which stays entered.
    embedder: Option<Id>,
    /// Those of the running task, kept open in case their guards have gone to another task.
    entered: Cell<Option<Spans>>,
}

impl Round {
    /// Also returns whether there are spans to move.
    #[inline]
    pub(super) fn begin(scheduler: &Scheduler) -> (bool, Self) {
        let traced = has_been_set();
        set_direct((!traced).then_some(&scheduler.pace));
        (
            traced,
            Self {
                traced,
                embedder: traced.then(Spans::current_id).flatten(),
                entered: Cell::new(None),
            },
        )
    }

    #[inline(always)]
    pub(super) fn enter_spans(&self, scheduler: &Scheduler, task: TaskId) {
        if self.traced {
            self.enter(scheduler, task);
        }
    }

    #[cold]
    fn enter(&self, scheduler: &Scheduler, task: TaskId) {
        let spans = scheduler.spans.0.borrow_mut().remove(&task);
        self.entered.set(spans.inspect(Spans::enter));
    }

    /// Exits the spans of a task that has stopped, and keeps them if it `goes_on`.
    #[inline(always)]
    pub(super) fn leave_spans(&self, scheduler: &Scheduler, task: TaskId, goes_on: bool) {
        // The subscriber may be new.
        if has_been_set() {
            self.exit(scheduler, task, goes_on);
        }
    }

    #[cold]
    fn exit(&self, scheduler: &Scheduler, task: TaskId, goes_on: bool) {
        // If the subscriber came unannounced, any task that has run since may have entered them.
        let is_owner = !set_direct(None) || scheduler.live.get() == 1;
        let spans = Spans::exit_down_to(self.embedder.as_ref());
        if let Some(spans) = spans.filter(|_| goes_on && is_owner) {
            scheduler.spans.0.borrow_mut().insert(task, spans);
        }
        self.entered.take();
    }
}

impl Drop for Round {
    #[inline]
    fn drop(&mut self) {
        set_direct(None);
    }
}
