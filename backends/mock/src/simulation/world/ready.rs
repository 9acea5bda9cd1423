//! Which tasks are ready, which of them a real kernel would run next, and which one the schedule picks.
//!
//! Tasks and threads are numbered from zero, across all hosts. A *thread* is one kernel.

use std::cell::RefCell;
use std::collections::{BinaryHeap, VecDeque};

use cokern::kernel::{Priority, Ranked};

use super::arrivals::Arrivals;
use crate::simulation::choice::{Chooser, Key, SeededRng};

/// A ready task runs at the latest after this many steps times the number of ready tasks. A real
/// kernel starves no task either, so starving one here would find false bugs.
const STARVATION_LIMIT: u64 = 128;

pub(crate) struct Ready {
    arrivals: Arrivals,
    tasks: Vec<Task>,
    threads: Vec<Thread>,
    /// For a schedule that goes by rank.
    by_rank: BinaryHeap<(i64, Entry)>,
}

/// A task, and its count of arrivals when it was listed. Entries are never removed from the middle of a
/// list: they go stale, and are dropped from its front.
type Entry = (usize, u32);

struct Task {
    thread: usize,
    priority: Priority,
    rank: Option<i64>,
    /// Odd while it is in `Ready::arrivals`.
    arrivals: u32,
    /// Its neighbours among the live tasks of its thread.
    older: Option<usize>,
    newer: Option<usize>,
}

#[derive(Default)]
struct Thread {
    newest: Option<usize>,
    /// How many of its tasks are in `Ready::arrivals`, and how many of those have a priority.
    queued: usize,
    prioritized: usize,
    /// Made when the first task with a priority arrives.
    by_priority: Option<Box<Ranked<RefCell<VecDeque<Entry>>>>>,
    stopped: bool,
    /// The task that blocks the whole thread, so that no other may run.
    blocked_by: Option<usize>,
    /// Ready tasks that may not run, in order of arrival.
    deferred: Vec<usize>,
}

impl Thread {
    #[inline]
    fn lets_run(&self, task: usize) -> bool {
        !self.stopped && self.blocked_by.is_none_or(|blocker| blocker == task)
    }
}

impl Ready {
    /// With room for a usual run, since many runs are short.
    pub(super) fn new() -> Self {
        let (tasks, threads) = (Vec::with_capacity(16), Vec::with_capacity(8));
        Self { arrivals: Arrivals::new(), tasks, threads, by_rank: BinaryHeap::new() }
    }

    pub(super) fn add_thread(&mut self) {
        self.threads.push(Thread::default());
    }

    pub(super) fn add_task(&mut self, thread: usize, rank: Option<i64>) {
        let older = self.threads[thread].newest.replace(self.tasks.len());
        older.inspect(|older| self.tasks[*older].newer = self.threads[thread].newest);
        self.tasks.push(Task {
            thread,
            priority: Priority::Normal,
            rank,
            arrivals: 0,
            older,
            newer: None,
        });
        self.arrivals.add_task();
    }

    /// `task` has ended.
    pub(super) fn retire(&mut self, task: usize) {
        let Task { thread, older, newer, .. } = self.tasks[task];
        older.inspect(|older| self.tasks[*older].newer = newer);
        match newer {
            Some(newer) => self.tasks[newer].older = older,
            None => self.threads[thread].newest = older,
        }
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.arrivals.len() == 0
    }

    #[inline]
    pub(super) fn contains(&self, task: usize) -> bool {
        self.arrivals.contains(task)
    }

    #[inline]
    pub(crate) fn thread_of(&self, task: usize) -> usize {
        self.tasks[task].thread
    }

    /// Whether every task that was ready at `step` has run since.
    pub(crate) fn all_ran_since(&self, step: u64) -> bool {
        self.is_empty() || self.arrivals.get(0).1 > step
    }

    /// `task` is not ready.
    #[inline]
    pub(super) fn set_priority(&mut self, task: usize, priority: Priority) {
        self.tasks[task].priority = priority;
    }

    #[inline(always)]
    pub(super) fn push(&mut self, index: usize, step: u64) {
        let task = &mut self.tasks[index];
        let thread = &mut self.threads[task.thread];
        if !thread.lets_run(index) {
            return thread.deferred.push(index);
        }
        task.arrivals = task.arrivals.wrapping_add(1);
        thread.queued += 1;
        self.arrivals.push(index, step);
        if let Some(rank) = task.rank {
            self.by_rank.push((rank, (index, task.arrivals)));
        }
        if task.priority != Priority::Normal || thread.by_priority.is_some() {
            self.list_by_priority(index);
        }
    }

    #[cold]
    fn list_by_priority(&mut self, index: usize) {
        let Task { thread, priority, .. } = self.tasks[index];
        self.threads[thread].prioritized += usize::from(priority != Priority::Normal);
        let is_listed = self.threads[thread].by_priority.is_some();
        let unlisted = if is_listed { vec![index] } else { self.queued_of(thread) };
        let lists = self.threads[thread].by_priority.get_or_insert_default();
        for index in unlisted {
            let task = &self.tasks[index];
            lists.of(task.priority).borrow_mut().push_back((index, task.arrivals));
        }
    }

    #[inline(always)]
    fn remove(&mut self, index: usize) {
        let task = &mut self.tasks[index];
        let thread = &mut self.threads[task.thread];
        task.arrivals = task.arrivals.wrapping_add(1);
        thread.queued -= 1;
        thread.prioritized -= usize::from(task.priority != Priority::Normal);
        self.arrivals.remove(index);
        if self.is_empty() {
            self.by_rank.clear();
        }
    }

    /// Those of a thread's tasks that may run, in order of arrival.
    fn queued_of(&self, thread: usize) -> Vec<usize> {
        let Thread { newest, queued, .. } = self.threads[thread];
        let all = std::iter::successors(newest, |task| self.tasks[*task].older);
        let mut found = Vec::from_iter(all.filter(|task| self.contains(*task)).take(queued));
        found.sort_by_cached_key(|task| self.arrivals.position(*task));
        found
    }

    /// Keeps all of a thread's tasks from running, or lets them again.
    pub(super) fn set_stopped(&mut self, thread: usize, stopped: bool, step: u64) {
        self.threads[thread].stopped = stopped;
        self.sort_out(thread, step);
    }

    /// Lets only `task` run on its thread, or all again.
    pub(super) fn set_blocking(&mut self, task: usize, blocks: bool, step: u64) {
        if self.is_blocking(task) != blocks {
            let thread = self.thread_of(task);
            self.threads[thread].blocked_by = blocks.then_some(task);
            self.sort_out(thread, step);
        }
    }

    #[inline]
    pub(super) fn is_blocking(&self, task: usize) -> bool {
        self.threads[self.thread_of(task)].blocked_by == Some(task)
    }

    /// Queues a thread's ready tasks anew, after a change in which of them may run.
    fn sort_out(&mut self, thread: usize, step: u64) {
        let mut ready = self.queued_of(thread);
        ready.iter().for_each(|task| self.remove(*task));
        ready.append(&mut self.threads[thread].deferred);
        ready.into_iter().for_each(|task| self.push(task, step));
    }

    /// Takes out the task that runs next, and says whether that differs from the default. By default
    /// a task that was `interrupted` at a call goes on.
    #[inline]
    pub(super) fn pick(
        &mut self,
        interrupted: Option<usize>,
        step: u64,
        chooser: &mut Chooser,
        key: Key,
    ) -> Option<(usize, bool)> {
        let count = self.arrivals.len();
        let (oldest, since) = (count > 0).then(|| self.arrivals.get(0))?;
        let has_starved = step - since > STARVATION_LIMIT * count as u64;
        if has_starved && let Some(rank) = chooser.rng().and_then(SeededRng::promotion) {
            self.tasks[oldest].rank = Some(rank);
        }
        let default = match interrupted.filter(|task| self.contains(*task)) {
            _ if has_starved => oldest,
            Some(task) => task,
            None => self.next_of(self.thread_of(oldest)).unwrap_or(oldest),
        };
        let task = if count == 1 || has_starved {
            default
        } else {
            let most = count as u64 - 1;
            let candidate = chooser.draw(key, most, |rng| match rng.switch_odds() {
                Some(odds) if rng.happens(odds) => rng.up_to(most),
                Some(_) => 0,
                None => {
                    let best = self.best_ranked(rng.demotion());
                    self.candidate_of(best, default)
                }
            });
            self.task_of(candidate, default)
        };
        self.remove(task);
        Some((task, task != default))
    }

    /// The task that a thread's kernel would run, if priorities have a say in that.
    #[inline]
    fn next_of(&self, thread: usize) -> Option<usize> {
        let Thread { prioritized: 1.., by_priority: Some(lists), .. } = &self.threads[thread]
        else {
            return None;
        };
        lists.serve(|list| {
            let mut list = list.borrow_mut();
            while list.pop_front_if(|entry| self.is_stale(*entry)).is_some() {}
            list.front().map(|entry| entry.0)
        })
    }

    #[inline]
    fn is_stale(&self, (task, arrivals): Entry) -> bool {
        self.tasks[task].arrivals != arrivals
    }

    /// Candidate 0 is the default task. The others follow in order of arrival.
    #[inline]
    fn task_of(&self, candidate: u64, default: usize) -> usize {
        let Some(nth) = (candidate as usize).checked_sub(1) else { return default };
        self.arrivals.get(nth + usize::from(nth >= self.arrivals.position(default))).0
    }

    #[inline]
    fn candidate_of(&self, task: usize, default: usize) -> u64 {
        if task == default {
            return 0;
        }
        let position = self.arrivals.position(task);
        (position + usize::from(position < self.arrivals.position(default))) as u64
    }

    /// Takes the best task out of `by_rank`, after the one that was best has got the rank `demotion`.
    #[inline]
    fn best_ranked(&mut self, mut demotion: Option<i64>) -> usize {
        loop {
            let (_, entry) = self.by_rank.pop().expect("every ready task has a rank");
            if self.is_stale(entry) {
                continue;
            }
            let Some(rank) = demotion.take() else { return entry.0 };
            self.tasks[entry.0].rank = Some(rank);
            self.by_rank.push((rank, entry));
        }
    }
}
