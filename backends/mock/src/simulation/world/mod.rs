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

use super::choice::{Actor, ChoiceSource, Chooser, Key, Kind, SeededRng};
use super::trace::{Role, Text};
use journal::{Journal, Site};
pub use verdict::Cause;
pub(crate) use verdict::Verdict;

/// A ready task runs at the latest after this many steps times the number of ready tasks. A real
/// kernel starves no task either, so starving one here would find false bugs.
const STARVATION_LIMIT: u64 = 128;

/// The index of the test itself in `State::tasks`.
const TEST: usize = 0;

pub(crate) struct World {
    pub(crate) now: Cell<Instant>,
    /// Some host's waker has been called, so it may have a task that is not in `State::ready` yet.
    pub(crate) woken: Arc<AtomicBool>,
    /// No user code runs while this is borrowed.
    pub(crate) state: RefCell<State>,
}

pub(crate) struct State {
    pub(crate) chooser: Chooser,
    pub(crate) journal: Option<Journal>,
    pub(crate) verdict: Option<Verdict>,
    pub(crate) steps: u64,
    /// Until this step, [`World::on_call`] may schedule without returning to the run's loop.
    pub(crate) unchecked_until: u64,
    /// The task that [`World::on_call`] has picked, and that the loop has yet to switch to.
    pub(crate) decided: Option<Actor>,
    /// The last step at which a task was spawned or ended.
    pub(crate) last_spawn_or_end: u64,
    /// How many times a task has had to wait.
    pub(crate) waits: u64,
    tasks: Vec<Task>,
    /// One for each task, for priority-based schedules.
    ranks: Vec<i64>,
    /// Indices into `tasks` in order of arrival, each with the step at which it became ready.
    ready: VecDeque<(usize, u64)>,
    /// The task that runs or ran last. Choices are keyed by it.
    current: usize,
    /// `current` stopped at a call without waiting or yielding, so by default it continues.
    interrupted: bool,
}

struct Task {
    actor: Actor,
    /// Its host's name and its own, if there is a journal.
    names: (String, String),
    /// How many choices of each kind it has made.
    drawn: [u32; Kind::ALL.len()],
    /// The call that it continues when it runs again.
    call: Option<Site>,
    /// That call may begin by looking up a host name.
    may_resolve: bool,
}

impl World {
    pub(crate) fn new(chooser: Chooser, traced: bool) -> Self {
        let mut state = State {
            chooser,
            journal: traced.then(Journal::default),
            verdict: None,
            steps: 0,
            unchecked_until: 0,
            decided: None,
            last_spawn_or_end: 0,
            waits: 0,
            tasks: Vec::with_capacity(16),
            ranks: Vec::with_capacity(16),
            ready: VecDeque::with_capacity(16),
            current: TEST,
            interrupted: false,
        };
        state.add_task(Actor::default(), || (String::new(), "test".into()));
        state.return_to_test();
        Self { now: Cell::default(), woken: Arc::default(), state: RefCell::new(state) }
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

    /// Called before each blocking call of the current task. Returns whether to preempt it.
    pub(crate) fn on_call(&self, call: Call) -> bool {
        let state = &mut *self.state.borrow_mut();
        let (caller, Call { operation, location, .. }) = (state.current, call);
        let task = &mut state.tasks[caller];
        let takes_name = matches!(operation, "TcpStream::connect" | "UdpSocket::send_to");
        // A lookup inside `connect` or `send_to` is not a second point at which to switch.
        if std::mem::replace(&mut task.may_resolve, takes_name) && operation == "lookup_host" {
            return false;
        }
        task.call = Some((operation, Some(location)));
        state.interrupted = operation != "yield_now";
        let maybe_ready = call.woke_others || self.woken.load(Ordering::Relaxed);
        if maybe_ready || !state.interrupted || state.steps >= state.unchecked_until {
            return true;
        }
        // No other task is ready, so the loop would pick this one. Count the step and skip the two
        // switches.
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
    /// Adds a task, and returns its index.
    pub(crate) fn add_task(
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
        self.last_spawn_or_end = self.steps;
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
            if self.ready.len() > 1 { self.choose_among_ready(key) } else { (0, false) };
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

    /// Returns the position in `ready` of the task to run, and whether that differs from the
    /// default.
    fn choose_among_ready(&mut self, key: Key) -> (usize, bool) {
        let ((oldest, since), count) = (self.ready[0], self.ready.len());
        if self.steps - since > STARVATION_LIMIT * count as u64 {
            if let ChoiceSource::Seed(rng) = &mut self.chooser.source {
                rng.promote(&mut self.ranks[oldest]);
            }
            return (0, false);
        }
        let current_position = || self.ready.iter().rposition(|(task, _)| *task == self.current);
        let default = self.interrupted.then(current_position).flatten().unwrap_or(0);
        // Candidate 0 is the default task. The others follow in their order in `ready`.
        let position = |candidate: usize| match candidate {
            0 => default,
            _ => candidate - usize::from(candidate <= default),
        };
        let task_of = |candidate| self.ready[position(candidate)].0;
        let generate = |rng: &mut SeededRng| rng.next_task(count, &mut self.ranks, task_of);
        let candidate = self.chooser.draw(key, count as u64 - 1, generate);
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

    /// Records that the current task has parked.
    pub(crate) fn on_wait(&mut self, now: Instant, wait: Suspension) {
        self.waits += 1;
        self.tasks[self.current].may_resolve = false;
        self.tasks[self.current].call = Some((wait.operation, wait.location));
        if let Some(journal) = &mut self.journal {
            journal.wait(now, wait);
        }
    }
}
