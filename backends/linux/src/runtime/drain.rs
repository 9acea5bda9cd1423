//! Noticing that a draining runtime has no work left.
//!
//! A task can spawn a job on a core that has run out of work, so no core may stop before all have. A
//! core counts as idle only while it has no task and is taking no job. So once all are idle and no
//! job is queued, only a thread from outside could bring more work.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Condvar, Mutex};
use std::time::Duration;

use crate::sync::lock;

#[derive(Default)]
pub(super) struct Drain {
    state: Mutex<State>,
    ended: Condvar,
    /// The tasks that the runtime's shutdown has cancelled.
    pub(super) cancelled: AtomicUsize,
}

#[derive(Default)]
struct State {
    idle_cores: usize,
    has_ended: bool,
}

impl Drain {
    /// Counts a core as idle, and ends the drain if all `cores` are and `no_job_is_queued`.
    pub(super) fn enter_idle(&self, cores: usize, no_job_is_queued: impl FnOnce() -> bool) {
        let mut state = lock(&self.state);
        state.idle_cores += 1;
        if state.idle_cores == cores && no_job_is_queued() {
            drop(state);
            self.end();
        }
    }

    /// A core calls it before it looks at the queues again.
    pub(super) fn leave_idle(&self) {
        lock(&self.state).idle_cores -= 1;
    }

    pub(super) fn end(&self) {
        lock(&self.state).has_ended = true;
        self.ended.notify_all();
    }

    /// Blocks the thread until the drain has ended, for at most `grace`.
    pub(super) fn wait(&self, grace: Duration) {
        drop(self.ended.wait_timeout_while(lock(&self.state), grace, |state| !state.has_ended));
    }

    pub(super) fn count_cancelled(&self, tasks: usize) {
        self.cancelled.fetch_add(tasks, Ordering::Relaxed);
    }
}
