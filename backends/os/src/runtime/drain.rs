//! Noticing that a draining runtime has no work left.
//!
//! A task can spawn a job on a core that has run out of work, so no core may stop before all have. A
//! core counts as idle only while it has no task and is taking no job. So once all are idle and no
//! job is queued, only a thread from outside could bring more work.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use crate::sync::{Caller, Semaphore, lock};

pub(super) struct Drain {
    idle_cores: Mutex<usize>,
    /// It has no permits, and is closed when the drain ends.
    end: Semaphore,
    /// The tasks that the runtime's shutdown has cancelled.
    pub(super) cancelled: AtomicUsize,
}

impl Default for Drain {
    fn default() -> Self {
        Self { idle_cores: Mutex::new(0), end: Semaphore::new(0), cancelled: AtomicUsize::new(0) }
    }
}

impl Drain {
    /// Counts a core as idle, and ends the drain if all `cores` are and `no_job_is_queued`.
    pub(super) fn enter_idle(&self, cores: usize, no_job_is_queued: impl FnOnce() -> bool) {
        let mut idle_cores = lock(&self.idle_cores);
        *idle_cores += 1;
        if *idle_cores == cores && no_job_is_queued() {
            drop(idle_cores);
            self.end();
        }
    }

    /// A core calls it before it looks at the queues again.
    pub(super) fn leave_idle(&self) {
        *lock(&self.idle_cores) -= 1;
    }

    pub(super) fn end(&self) {
        self.end.close();
    }

    /// Blocks the thread until the drain has ended, for at most `grace`.
    pub(super) fn wait(&self, grace: Duration) {
        _ = self.end.acquire(Caller::thread_for(grace));
    }

    pub(super) fn count_cancelled(&self, tasks: usize) {
        self.cancelled.fetch_add(tasks, Ordering::Relaxed);
    }
}
