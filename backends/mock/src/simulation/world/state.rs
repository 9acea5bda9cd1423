//! The tasks of a run: what each is doing, and whose turn it is.

use std::sync::Arc;

use cokern::Instant;
use cokern::inspect::Suspension;
use cokern::kernel::{Call, ReadyTask};

use super::beacon::{Beacon, TaskName};
use super::journal::{Journal, Site};
use super::ready::Ready;
use super::verdict::Verdict;
use crate::simulation::choice::{Actor, Chooser, Key, Kind, SeededRng, VERSION_1_RULES};

/// The index of the test itself among tasks, and among threads.
const TEST: usize = 0;

pub(crate) struct State {
    pub(crate) chooser: Chooser,
    pub(crate) journal: Option<Journal>,
    pub(crate) verdict: Option<Verdict>,
    /// See [`VERSION_1_RULES`].
    pub(crate) has_version_1_rules: bool,
    pub(crate) steps: u64,
    /// The entries that the trace has, or would have, besides one for each step.
    pub(crate) length: u64,
    /// Until this step, [`State::on_call`] may schedule without returning to the run's loop.
    pub(crate) unchecked_until: u64,
    /// The task that [`State::on_call`] has picked, and that the loop has yet to switch to.
    pub(crate) decided: Option<usize>,
    /// The last step at which a task was spawned or ended.
    pub(crate) last_spawn_or_end: u64,
    /// How many times a task has had to wait.
    pub(crate) waits: u64,
    pub(crate) ready: Ready,
    tasks: Vec<Task>,
    /// The task that runs or ran last. Choices are keyed by it.
    current: usize,
    /// `current` stopped at a call without waiting or yielding, so by default it continues.
    interrupted: bool,
    beacon: Arc<Beacon>,
}

struct Task {
    actor: Actor,
    /// How many choices of each kind it has made.
    drawn: [u32; Kind::ALL.len()],
    /// The call that it continues when it runs again.
    call: Option<Site>,
    /// What runs it, while it is ready.
    lent: Option<ReadyTask>,
    lookup: Lookup,
    is_in_thread_call: bool,
}

/// How far a task is in a call that takes a host name as well as an address.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Lookup {
    None,
    Possible,
    Made,
}

pub(crate) struct NewTask<'a> {
    pub(crate) actor: Actor,
    pub(crate) thread: usize,
    pub(crate) host: &'a str,
    pub(crate) name: TaskName<'a>,
    /// It is cokern's own, and reports leave its steps out.
    pub(crate) is_internal: bool,
}

impl State {
    pub(super) fn new(mut chooser: Chooser, traced: bool) -> Self {
        let mut state = Self {
            has_version_1_rules: chooser.draw(VERSION_1_RULES, 1, |_| 0) > 0,
            chooser,
            journal: traced.then(Journal::default),
            verdict: None,
            steps: 0,
            length: 0,
            unchecked_until: 0,
            decided: None,
            last_spawn_or_end: 0,
            waits: 0,
            ready: Ready::new(),
            tasks: Vec::with_capacity(16),
            current: TEST,
            interrupted: false,
            beacon: Beacon::own(),
        };
        state.beacon.begin_run();
        state.add_thread();
        state.push_task(Actor::TEST, TEST, None);
        state.journal.iter_mut().for_each(|it| it.add_task(String::new(), "test".into(), false));
        state.return_to_test();
        state
    }

    /// Threads are numbered in the order of these calls. The test's is the first.
    pub(crate) fn add_thread(&mut self) {
        self.ready.add_thread();
    }

    /// Returns the task's index.
    pub(crate) fn add_task(&mut self, task: NewTask<'_>) -> usize {
        self.beacon.add_task(task.host, &task.name);
        if let Some(journal) = &mut self.journal {
            journal.add_task(task.host.into(), task.name.to_string(), task.is_internal);
        }
        let rank = self.chooser.rng().and_then(SeededRng::first_rank);
        self.push_task(task.actor, task.thread, rank);
        self.last_spawn_or_end = self.steps;
        self.tasks.len() - 1
    }

    fn push_task(&mut self, actor: Actor, thread: usize, rank: Option<i64>) {
        let drawn = Default::default();
        self.tasks.push(Task {
            actor,
            drawn,
            call: None,
            lent: None,
            lookup: Lookup::None,
            is_in_thread_call: false,
        });
        self.ready.add_task(thread, rank);
    }

    #[inline]
    pub(crate) fn make_ready(&mut self, task: usize, lent: ReadyTask) {
        // If it was just preempted, `on_call` may have queued it already.
        if !self.ready.contains(task) {
            if !self.has_version_1_rules {
                self.ready.set_priority(task, lent.priority());
            }
            self.ready.push(task, self.steps);
        }
        self.tasks[task].lent = Some(lent);
    }

    /// What runs `task`, if it is ready.
    #[inline]
    pub(crate) fn take_lent(&mut self, task: usize) -> Option<ReadyTask> {
        self.tasks[task].lent.take()
    }

    /// Keeps a thread's tasks from running, or lets them again.
    pub(crate) fn set_stopped(&mut self, thread: usize, stopped: bool) {
        self.ready.set_stopped(thread, stopped, self.steps);
    }

    /// The current task begins a call that blocks its whole thread. The thread's other tasks are held back
    /// until it makes another kind of call, or ends: before that they could not run anyway.
    pub(crate) fn begin_thread_call(&mut self) {
        self.tasks[self.current].is_in_thread_call = true;
        self.ready.set_blocking(self.current, true, self.steps);
    }

    pub(crate) fn end_thread_call(&mut self) {
        self.tasks[self.current].is_in_thread_call = false;
    }

    #[inline]
    fn free_thread(&mut self) {
        if self.ready.is_blocking(self.current) && !self.tasks[self.current].is_in_thread_call {
            self.ready.set_blocking(self.current, false, self.steps);
        }
    }

    /// Whether the current task's `connect` or `send_to` was given a host name.
    pub(crate) fn is_call_by_name(&self) -> bool {
        self.tasks[self.current].lookup == Lookup::Made
    }

    #[inline]
    pub(super) fn next_key(&mut self, kind: Kind) -> Key {
        let task = &mut self.tasks[self.current];
        let nth = task.drawn[kind as usize];
        task.drawn[kind as usize] = nth.wrapping_add(1);
        Key { actor: task.actor, kind, nth }
    }

    /// Returns whether to preempt the current task before `call`.
    #[inline]
    pub(super) fn on_call(&mut self, call: Call, may_have_woken: bool, now: Instant) -> bool {
        self.free_thread();
        let (caller, Call { operation, location, .. }) = (self.current, call);
        let task = &mut self.tasks[caller];
        // A lookup inside another call is not a second point at which to switch.
        if task.lookup == Lookup::Possible && operation == "lookup_host" {
            let is_inside = task.call.is_some_and(|call| call.1 == Some(location));
            task.lookup = if is_inside { Lookup::Made } else { Lookup::None };
            return false;
        }
        let takes_name = matches!(operation, "TcpStream::connect" | "UdpSocket::send_to");
        task.lookup = if takes_name { Lookup::Possible } else { Lookup::None };
        task.call = Some((operation, Some(location)));
        self.interrupted = operation != "yield_now";
        if may_have_woken || !self.interrupted || self.steps >= self.unchecked_until {
            return true;
        }
        // No other task is ready, so the loop would pick this one. Count the step and skip the two
        // switches.
        if self.ready.is_empty() && self.journal.is_none() {
            self.next_key(Kind::Schedule);
            (self.steps, self.interrupted) = (self.steps + 1, false);
            self.beacon.beat(caller);
            return false;
        }
        self.ready.push(caller, self.steps);
        self.decided = self.pick(now).filter(|task| *task != caller);
        self.decided.is_some()
    }

    /// Takes the task that runs next out of those that are ready, and makes it the current one.
    #[inline]
    pub(crate) fn pick(&mut self, now: Instant) -> Option<usize> {
        let (key, interrupted) =
            (self.next_key(Kind::Schedule), self.interrupted.then_some(self.current));
        let (task, reordered) = self.ready.pick(interrupted, self.steps, &mut self.chooser, key)?;
        self.steps += 1;
        self.switch_to(task);
        if let Some(journal) = &mut self.journal {
            journal.resume(now, self.tasks[task].call, reordered);
        }
        Some(task)
    }

    #[inline]
    fn switch_to(&mut self, task: usize) {
        if let Some(journal) = &mut self.journal {
            journal.switch_to(task, !self.interrupted || task != self.current);
        }
        (self.current, self.interrupted) = (task, false);
        self.beacon.beat(task);
    }

    pub(crate) fn end_run(&self) {
        self.beacon.end_run();
    }

    pub(crate) fn return_to_test(&mut self) {
        self.switch_to(TEST);
    }

    /// Records that the current task has parked.
    #[inline]
    pub(crate) fn on_wait(&mut self, now: Instant, wait: Suspension) {
        self.free_thread();
        let (task, site) = (&mut self.tasks[self.current], (wait.operation, wait.location));
        let is_other = task.call.replace(site).is_none_or(|call| call.0 != wait.operation);
        task.lookup = Lookup::None;
        self.waits += 1;
        self.length += u64::from(is_other);
        if let Some(journal) = &mut self.journal {
            journal.wait(now, is_other.then_some(site));
        }
    }

    /// Call it after the current task's last slice.
    pub(crate) fn retire(&mut self) {
        self.free_thread();
        self.ready.retire(self.current);
    }

    /// Records that the current task's function has ended.
    pub(crate) fn on_end(&mut self, now: Instant) {
        (self.last_spawn_or_end, self.length) = (self.steps, self.length + 1);
        self.journal.iter_mut().for_each(|journal| journal.end(now));
    }
}
