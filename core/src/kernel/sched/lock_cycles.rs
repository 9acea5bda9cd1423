//! Finding tasks that wait for each other in a cycle, while the rest of the kernel goes on.
//!
//! Following holders whenever a task parks on a lock would cost as much as the chain is long. So
//! parking only counts, and the loop looks now and then while any task waits for a lock.

#![allow(unsafe_code)]

use core::cell::{Cell, RefCell};
use core::time::Duration;
use std::collections::{BTreeMap, BTreeSet};
use std::string::String;
use std::vec::Vec;

use super::Scheduler;
use super::dump_text::MOST_TASKS_SHOWN;
use crate::base::Instant;
use crate::base::unwind::Defer;
use crate::inspect::TaskId;
use crate::kernel::block::{Task, TaskPtr};

const INTERVAL: Duration = Duration::from_secs(1);
/// A look visits every task. This keeps it under a hundredth of the time, however many there are.
const INTERVAL_PER_TASK_NANOS: u64 = 10_000;

pub(super) struct CycleSearch {
    lock_waits: Cell<usize>,
    next_look: Cell<Instant>,
    /// Until a task has run, another look would find the same.
    switches_at_last_look: Cell<usize>,
    reported: RefCell<BTreeSet<TaskId>>,
}

impl CycleSearch {
    pub(super) const fn new() -> Self {
        Self {
            lock_waits: Cell::new(0),
            next_look: Cell::new(Instant::NEVER),
            switches_at_last_look: Cell::new(0),
            reported: RefCell::new(BTreeSet::new()),
        }
    }
}

/// The first task cannot go on before the second has.
type Edge = (TaskId, TaskId);

impl Scheduler {
    /// Counts `task`, which is the caller, as waiting for a lock until the result is dropped.
    #[inline(always)]
    pub(crate) fn note_lock_wait(&self, task: TaskPtr) -> impl Drop {
        self.lock_cycles.lock_waits.update(|count| count + 1);
        task.set_on_lock(true);
        Defer(move || {
            self.lock_cycles.lock_waits.update(|count| count - 1);
            task.set_on_lock(false);
        })
    }

    /// Reports new cycles if a look is due, and returns when to call again.
    pub(super) fn check_lock_cycles(&self) -> Instant {
        let (watch, now) = (&self.lock_cycles, self.now.get());
        // A simulator looks for itself.
        if watch.lock_waits.get() == 0 || self.policy.is_set() {
            watch.next_look.set(Instant::NEVER);
        } else if now >= watch.next_look.get() {
            watch.next_look.set(Instant::NEVER);
            watch.switches_at_last_look.set(self.switches.get());
            let cycle = self.tasks_in_cycles(Task::is_on_lock);
            if !cycle.is_subset(&watch.reported.replace(cycle.clone())) {
                self.report(format_args!(
                    "deadlock: tasks wait for each other, unless one has passed its guard on\n{}",
                    self.describe(&cycle)
                ));
            }
        } else if watch.switches_at_last_look.get() != self.switches.get() {
            let extra = Duration::from_nanos(INTERVAL_PER_TASK_NANOS * self.live.get() as u64);
            watch.next_look.update(|due| due.min(now + INTERVAL + extra));
        }
        self.cycle_search_timer()
    }

    /// A virtual clock gets no timer, since it would jump there.
    pub(super) fn cycle_search_timer(&self) -> Instant {
        if self.has_virtual_clock { Instant::NEVER } else { self.lock_cycles.next_look.get() }
    }

    /// Lines for the tasks in cycles, if there are more tasks than a short dump shows.
    pub(super) fn cycles_beyond_dump(&self) -> String {
        let cycle =
            (self.live.get() > MOST_TASKS_SHOWN).then(|| self.tasks_in_cycles(Task::is_parked));
        let cycle = cycle.filter(|cycle| !cycle.is_empty());
        cycle
            .map(|cycle| std::format!("these wait for each other:\n{}", self.describe(&cycle)))
            .unwrap_or_default()
    }

    /// The tasks in the cycles that can be reached from those that pass `start`.
    fn tasks_in_cycles(&self, start: fn(&Task) -> bool) -> BTreeSet<TaskId> {
        let mut parked = self.tasks(|tasks| {
            Vec::from_iter(tasks.iter().filter(|task| task.is_parked()).map(TaskPtr::from))
        });
        parked.sort_by_key(|task| task.id());
        let mut pending = Vec::from_iter(parked.iter().copied().filter(|task| start(task)));
        let (mut seen, mut edges) =
            (BTreeSet::from_iter(pending.iter().map(|task| task.id())), Vec::new());
        while let Some(task) = pending.pop() {
            // SAFETY: no task runs meanwhile.
            let Some(wait) = (unsafe { task.wait() }) else { continue };
            wait.needs(task, |other| {
                if let Ok(index) = parked.binary_search_by_key(&other, |task| task.id()) {
                    edges.push((task.id(), other));
                    pending.extend(seen.insert(other).then_some(parked[index]));
                }
            });
        }
        // First goes what only leads into a cycle, and then what only leads out of one.
        let reversed = without_sources(edges).into_iter().map(|(from, to)| (to, from));
        without_sources(reversed.collect()).into_iter().map(|(task, _)| task).collect()
    }
}

/// Removes the edges of each task that no edge leads to, until there is no such task.
fn without_sources(mut edges: Vec<Edge>) -> Vec<Edge> {
    edges.sort_unstable();
    let mut incoming = BTreeMap::from_iter(edges.iter().map(|&(from, _)| (from, 0_usize)));
    edges.iter().for_each(|&(_, to)| *incoming.entry(to).or_default() += 1);
    let mut sources =
        Vec::from_iter(incoming.iter().filter(|entry| *entry.1 == 0).map(|entry| *entry.0));
    while let Some(task) = sources.pop() {
        let own = &edges[edges.partition_point(|edge| edge.0 < task)..];
        for &(_, to) in own.iter().take_while(|edge| edge.0 == task) {
            let count = incoming.entry(to).or_default();
            *count -= 1;
            sources.extend((*count == 0).then_some(to));
        }
    }
    edges.retain(|(from, _)| incoming[from] > 0);
    edges
}
