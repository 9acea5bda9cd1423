//! What the hosts of a run share: the clock, the choices, and which task runs next.

pub(crate) mod journal;
pub(crate) mod panics;
mod verdict;

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use cokern::Instant;
use cokern::inspect::Suspension;
use cokern::kernel::Call;

use super::choice::{Actor, Dice, Key, Kind, Origin, Tape};
use super::trace::{Role, Text};
use journal::{Journal, Site};
pub use verdict::Cause;
pub(crate) use verdict::Verdict;

/// A ready task is passed over at most this many times for each task that is ready. A kernel in
/// production lets no task starve either.
const PATIENCE: u64 = 128;

/// The test's own place among the tasks.
const TEST: usize = 0;

pub(crate) struct World {
    pub(crate) now: Cell<Instant>,
    /// Some host may have a ready task that the world has not heard of.
    pub(crate) woken: Arc<AtomicBool>,
    /// No user code runs while this is borrowed.
    pub(crate) state: RefCell<State>,
}

pub(crate) struct State {
    pub(crate) tape: Tape,
    pub(crate) journal: Option<Journal>,
    pub(crate) verdict: Option<Verdict>,
    pub(crate) steps: u64,
    /// The run's loop has nothing to check before this step, so calls need not return to it.
    pub(crate) unchecked_until: u64,
    /// A task that a call has picked, and that the loop has yet to switch to.
    pub(crate) decided: Option<Actor>,
    /// The last step at which a task was spawned or ended.
    pub(crate) turnover: u64,
    /// How many times a task has had to wait.
    pub(crate) waits: u64,
    tasks: Vec<Task>,
    /// One for each task, for priority-based schedules.
    ranks: Vec<i64>,
    /// In order of arrival, each with the step at which it came.
    ready: VecDeque<(usize, u64)>,
    /// The task that runs or ran last. Choices are made in its name.
    current: usize,
    /// It stopped only to let the schedule decide, and plainly goes on.
    interrupted: bool,
}

struct Task {
    actor: Actor,
    /// Its host's name and its own, if there is a journal.
    names: (String, String),
    drawn: [u32; Kind::ALL.len()],
    /// The call that it is in, and goes on with when it runs again.
    call: Option<Site>,
    /// That call may begin by looking up a host name.
    may_resolve: bool,
}

impl World {
    pub(crate) fn new(tape: Tape, traced: bool) -> Self {
        let mut state = State {
            tape,
            journal: traced.then(Journal::default),
            verdict: None,
            steps: 0,
            unchecked_until: 0,
            decided: None,
            turnover: 0,
            waits: 0,
            tasks: Vec::with_capacity(16),
            ranks: Vec::with_capacity(16),
            ready: VecDeque::with_capacity(16),
            current: TEST,
            interrupted: false,
        };
        state.admit(Actor::default(), || (String::new(), "test".into()));
        state.return_to_test();
        Self { now: Cell::default(), woken: Arc::default(), state: RefCell::new(state) }
    }

    /// Makes a choice from zero to `most` in the name of the current task.
    #[inline]
    pub(crate) fn draw(&self, kind: Kind, most: u64, roll: impl FnOnce(&mut Dice) -> u64) -> u64 {
        let state = &mut *self.state.borrow_mut();
        let key = state.next_key(kind);
        state.tape.draw(key, most, roll)
    }

    /// Calls `write` if the run is being traced.
    #[inline]
    pub(crate) fn journal(&self, write: impl FnOnce(&mut Journal)) {
        if let Some(journal) = &mut self.state.borrow_mut().journal {
            std::hint::cold_path();
            write(journal);
        }
    }

    /// Records a fault or a note: by the current task at `location`, or else by the network.
    pub(crate) fn event(
        &self,
        operation: &'static str,
        location: Option<&Location<'_>>,
        detail: impl FnOnce() -> String,
    ) {
        self.journal(|journal| {
            let step =
                journal.add(self.now.get(), Role::Notable, operation, journal::place(location));
            step.detail = detail();
            if location.is_none() {
                (step.host, step.task) = (String::new(), "network".into());
            }
        });
    }

    /// The current task has come to a call. Returns whether it has to stop.
    pub(crate) fn calls(&self, call: Call) -> bool {
        let state = &mut *self.state.borrow_mut();
        let (caller, Call { operation, location, .. }) = (state.current, call);
        let task = &mut state.tasks[caller];
        let takes_name = matches!(operation, "TcpStream::connect" | "UdpSocket::send_to");
        // Resolving the name is part of that call, whose own switch point has just passed.
        if std::mem::replace(&mut task.may_resolve, takes_name) && operation == "lookup_host" {
            return false;
        }
        task.call = Some((operation, Some(location)));
        state.interrupted = operation != "yield_now";
        let unheard = call.woke_others || self.woken.load(Ordering::Relaxed);
        if unheard || !state.interrupted || state.steps >= state.unchecked_until {
            return true;
        }
        // The loop would make the same choice, at the cost of two switches.
        if state.ready.is_empty() && state.journal.is_none() {
            state.next_key(Kind::Schedule);
            (state.steps, state.interrupted) = (state.steps + 1, false);
            return false;
        }
        state.make_ready(caller);
        state.decided = state.pick(self.now.get()).filter(|_| state.current != caller);
        state.decided.is_some()
    }

    /// Makes the current task's next call return to the run's loop.
    pub(crate) fn alert_loop(&self) {
        self.state.borrow_mut().unchecked_until = 0;
    }

    /// Fails the run, unless it has failed already.
    pub(crate) fn fail(&self, cause: Cause, message: String) {
        self.state.borrow_mut().verdict.get_or_insert(Verdict { cause, message, place: None });
    }

    /// Fails the run because `who`, which is the current task, has just panicked.
    pub(crate) fn panicked(&self, who: &str, message: &str, hint: &str) {
        let place = panics::place();
        self.journal(|journal| {
            _ = journal.add(self.now.get(), Role::Notable, "panic", place.clone())
        });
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

impl State {
    /// Adds a task, and returns its number in the world.
    pub(crate) fn admit(
        &mut self,
        actor: Actor,
        names: impl FnOnce() -> (String, String),
    ) -> usize {
        let names = if self.journal.is_some() { names() } else { Default::default() };
        self.tasks.push(Task {
            actor,
            names,
            drawn: Default::default(),
            call: None,
            may_resolve: false,
        });
        self.ranks.push(0);
        self.turnover = self.steps;
        self.tasks.len() - 1
    }

    pub(crate) fn make_ready(&mut self, task: usize) {
        self.ready.push_back((task, self.steps));
    }

    pub(crate) fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    /// Whether every task that was ready at `step` has run since.
    pub(crate) fn all_ran_since(&self, step: u64) -> bool {
        self.ready.front().is_none_or(|(_, since)| *since > step)
    }

    /// Forgets the ready tasks of a host that has crashed.
    pub(crate) fn forget(&mut self, boot: u32) {
        self.ready.retain(|(task, _)| self.tasks[*task].actor.boot != boot);
        self.interrupted = false;
    }

    fn next_key(&mut self, kind: Kind) -> Key {
        let task = &mut self.tasks[self.current];
        let nth = task.drawn[kind as usize];
        task.drawn[kind as usize] = nth.wrapping_add(1);
        Key { actor: task.actor, kind, nth }
    }

    /// Takes the task that runs next out of those that are ready.
    pub(crate) fn pick(&mut self, now: Instant) -> Option<Actor> {
        let key = self.next_key(Kind::Schedule);
        let (position, reordered) =
            if self.ready.len() > 1 { self.contest(key) } else { (0, false) };
        let (task, _) = match position {
            0 => self.ready.pop_front(),
            _ if position + 1 == self.ready.len() => self.ready.pop_back(),
            _ => self.ready.remove(position),
        }?;
        self.steps += 1;
        self.switch_to(task);
        let Task { actor, ref call, .. } = self.tasks[task];
        if let Some(journal) = &mut self.journal {
            journal.resume(now, *call, reordered);
        }
        Some(actor)
    }

    /// The position of the task that runs next, and whether that is out of turn.
    fn contest(&mut self, key: Key) -> (usize, bool) {
        let ((oldest, since), count) = (self.ready[0], self.ready.len());
        if self.steps - since > PATIENCE * count as u64 {
            if let Origin::Dice(dice) = &mut self.tape.origin {
                dice.promote(&mut self.ranks[oldest]);
            }
            return (0, false);
        }
        let going_on = || self.ready.iter().rposition(|(task, _)| *task == self.current);
        let plain = self.interrupted.then(going_on).flatten().unwrap_or(0);
        // The plain candidate is the first, and the others keep their order.
        let position = |candidate: usize| match candidate {
            0 => plain,
            _ => candidate - usize::from(candidate <= plain),
        };
        let task_of = |candidate| self.ready[position(candidate)].0;
        let roll = |dice: &mut Dice| dice.next_task(count, &mut self.ranks, task_of);
        let candidate = self.tape.draw(key, count as u64 - 1, roll);
        (position(candidate as usize), candidate > 0)
    }

    #[inline]
    fn switch_to(&mut self, task: usize) {
        if let Some(journal) = &mut self.journal {
            journal.switch_to(&self.tasks[task].names, !self.interrupted || task != self.current);
        }
        (self.current, self.interrupted) = (task, false);
    }

    pub(crate) fn return_to_test(&mut self) {
        self.switch_to(TEST);
    }

    /// The current task has to wait.
    pub(crate) fn waits(&mut self, now: Instant, wait: Suspension) {
        self.waits += 1;
        self.tasks[self.current].may_resolve = false;
        self.tasks[self.current].call = Some((wait.operation, wait.location));
        if let Some(journal) = &mut self.journal {
            journal.wait(now, wait);
        }
    }
}
