//! What a simulating thread is doing, for another thread to report if it stops taking steps.

use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::simulation::trace::Text;

thread_local!(static OWN: Arc<Beacon> = Arc::default());

#[derive(Default)]
pub(crate) struct Beacon {
    /// Changes at every step.
    beats: AtomicU64,
    /// The running task's index in `Details::tasks`, plus one. Zero for the test.
    task: AtomicUsize,
    is_in_run: AtomicBool,
    details: Mutex<Details>,
}

#[derive(Default)]
struct Details {
    /// That of the search's latest run. Shrinking keeps it, since it would repeat the shrinking too.
    seed: Option<u64>,
    /// The names of all tasks, their threads and their hosts, so that a task costs no allocation.
    text: String,
    /// Where each task's three names begin in `text`, where the last ends, and the task's number.
    tasks: Vec<([usize; 4], u32)>,
}

/// A task as a trace names it.
pub(crate) struct TaskName<'a> {
    /// Empty for a host's first thread.
    pub(crate) thread: &'a str,
    pub(crate) name: &'a str,
    pub(crate) number: u32,
}

impl fmt::Display for TaskName<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self { thread: "", name, number: 1 } => f.write_str(name),
            Self { thread: "", name, number } => write!(f, "{name}#{number}"),
            Self { thread, name, number } => write!(f, "{thread}/{name}#{number}"),
        }
    }
}

impl Beacon {
    /// The calling thread's.
    pub(crate) fn own() -> Arc<Self> {
        OWN.with(Arc::clone)
    }

    fn details(&self) -> MutexGuard<'_, Details> {
        self.details.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn set_seed(&self, seed: Option<u64>) {
        self.details().seed = seed;
    }

    pub(super) fn begin_run(&self) {
        let mut details = self.details();
        details.text.clear();
        details.tasks.clear();
        self.is_in_run.store(true, Relaxed);
    }

    pub(super) fn end_run(&self) {
        self.is_in_run.store(false, Relaxed);
    }

    /// Tasks are numbered from 1 in the order of these calls.
    pub(super) fn add_task(&self, host: &str, task: &TaskName<'_>) {
        let Details { text, tasks, .. } = &mut *self.details();
        let start = text.len();
        let [a, b, c] = [host, task.thread, task.name].map(|name| {
            text.push_str(name);
            text.len()
        });
        tasks.push(([start, a, b, c], task.number));
    }

    #[inline]
    pub(super) fn beat(&self, task: usize) {
        self.beats.store(self.beats.load(Relaxed).wrapping_add(1), Relaxed);
        self.task.store(task, Relaxed);
    }

    /// `None` between two runs.
    pub(crate) fn beats(&self) -> Option<u64> {
        self.is_in_run.load(Relaxed).then(|| self.beats.load(Relaxed))
    }

    pub(crate) fn is_in_task(&self) -> bool {
        self.task.load(Relaxed) > 0
    }

    pub(crate) fn seed(&self) -> Option<u64> {
        self.details().seed
    }

    /// Who is running, as a report names it.
    pub(crate) fn runner(&self) -> String {
        let Details { text, tasks, .. } = &*self.details();
        let Some(&([start, a, b, c], number)) = tasks.get(self.task.load(Relaxed).wrapping_sub(1))
        else {
            return "the test itself".into();
        };
        let task = TaskName { thread: &text[a..b], name: &text[b..c], number };
        format!("task '{}' on host '{}'", Text(task), Text(&text[start..a]))
    }
}
