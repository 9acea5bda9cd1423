//! What the hosts of a run share: the clock, the choices, and which task runs next.

mod arrivals;
mod beacon;
mod hosts;
pub(crate) mod journal;
pub(crate) mod panics;
mod ready;
mod state;
mod verdict;
mod wakes;

use std::cell::{Cell, RefCell};
use std::panic::Location;
use std::sync::Arc;

use cokern::Instant;
use cokern::kernel::Call;

use super::choice::{Actor, Chooser, Key, Kind, SeededRng};
use super::settings::{Faults, Odds};
use super::trace::{Role, Step, Text};
pub(crate) use beacon::{Beacon, TaskName};
pub(crate) use hosts::{Outage, Stop};
use journal::Journal;
pub(crate) use state::{NewTask, State};
pub use verdict::Cause;
pub(crate) use verdict::Verdict;

pub(crate) struct World {
    pub(crate) now: Cell<Instant>,
    pub(crate) faults: Cell<Faults>,
    pub(crate) hosts: RefCell<hosts::Hosts>,
    pub(crate) outage: Cell<Option<Outage>>,
    pub(crate) wakes: Arc<wakes::Wakes>,
    /// No user code runs while this is borrowed.
    pub(crate) state: RefCell<State>,
}

/// Whose step an event is.
#[derive(Clone, Copy)]
pub(crate) enum By<'a> {
    /// The running task, or the test.
    Caller(Option<&'a Location<'a>>),
    Network,
    /// A part of a host, such as its disk.
    Host(usize, &'static str),
}

impl World {
    pub(crate) fn new(chooser: Chooser, faults: Faults, traced: bool) -> Self {
        Self {
            now: Cell::default(),
            faults: Cell::new(faults),
            hosts: RefCell::default(),
            outage: Cell::new(None),
            wakes: Arc::default(),
            state: RefCell::new(State::new(chooser, traced)),
        }
    }

    /// Makes a choice from zero to `most`, keyed by the current task.
    #[inline]
    pub(crate) fn draw(
        &self,
        kind: Kind,
        most: u64,
        generate: impl FnOnce(&mut SeededRng) -> u64,
    ) -> u64 {
        let state = &mut *self.state.borrow_mut();
        let key = state.next_key(kind);
        state.chooser.draw(key, most, generate)
    }

    /// Makes the only choice of its kind that `actor` has. Each value is as likely as any other.
    pub(crate) fn draw_once(&self, actor: Actor, kind: Kind, most: u64) -> u64 {
        self.state
            .borrow_mut()
            .chooser
            .draw(Key { actor, kind, nth: 0 }, most, |rng| rng.up_to(most))
    }

    /// Chooses whether a fault happens. If so, returns which of its `ways`, counting from 1.
    #[inline(always)]
    pub(crate) fn fault(&self, kind: Kind, odds: Odds, ways: u64) -> Option<u64> {
        if odds == Odds::NEVER {
            return None;
        }
        // Shrinking lowers choices to zero. If the odds are 1, zero must still mean a fault.
        let certain = u64::from(odds == Odds::ALWAYS);
        let choice = self.draw(kind, ways - certain, |rng| rng.deviation(odds, ways) - certain);
        Some(choice + certain).filter(|choice| *choice > 0)
    }

    /// Calls `write` if the run is being traced.
    #[inline]
    pub(crate) fn journal(&self, write: impl FnOnce(&mut Journal)) {
        if let Some(journal) = &mut self.state.borrow_mut().journal {
            std::hint::cold_path();
            write(journal);
        }
    }

    /// Records something that a report should show, such as a fault or a note.
    pub(crate) fn event(
        &self,
        operation: &'static str,
        by: By<'_>,
        describe: impl FnOnce(&mut Step),
    ) {
        self.state.borrow_mut().length += 1;
        self.journal(|journal| {
            let step = journal.add(self.now.get(), Role::Notable, operation, None);
            match by {
                By::Caller(location) => step.location = journal::place(location),
                By::Network => (step.host, step.task) = (String::new(), "network".into()),
                By::Host(host, part) => {
                    (step.host, step.task) = (self.host_name(host).to_string(), part.into())
                }
            }
            describe(step);
        });
    }

    /// Called before each blocking call of the current task. Returns whether to preempt it.
    #[inline]
    pub(crate) fn on_call(&self, call: Call) -> bool {
        self.state.borrow_mut().on_call(call, call.woke_others || self.wakes.any(), self.now.get())
    }

    /// Makes the current task's next call return to the run's loop.
    pub(crate) fn request_return_to_loop(&self) {
        self.state.borrow_mut().unchecked_until = 0;
    }

    /// Fails the run, unless it has failed already.
    pub(crate) fn fail(&self, cause: Cause, message: String) {
        self.state.borrow_mut().verdict.get_or_insert(Verdict { cause, message, place: None });
    }

    /// Fails the run because `who`, which is the current task, has just panicked.
    pub(crate) fn panicked(&self, who: &str, message: &str, hint: &str) {
        let place = panics::place();
        self.event("panic", By::Caller(None), |step| step.location.clone_from(&place));
        let at =
            place.as_ref().map(|(file, line)| format!(" at {file}:{line}")).unwrap_or_default();
        let lines = String::from_iter(message.lines().map(|line| format!("\n  {}", Text(line))));
        let message = format!("{who} panicked{at}:{lines}{hint}");
        self.state.borrow_mut().verdict.get_or_insert(Verdict {
            cause: Cause::Panic,
            message,
            place,
        });
    }
}
