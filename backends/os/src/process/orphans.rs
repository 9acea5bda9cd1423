//! Reaping the children whose `Child` was dropped while they ran.
//!
//! One thread does that, and ends when none is left. It polls, since a pidfd for each would use up
//! descriptors, and `SIGCHLD` and `wait` belong to the program.

use std::collections::BTreeMap;
use std::process::Child;
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::sync::lock;
use crate::sys::PerProcess;
use crate::{sys, threads};

const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Orphans {
    state: Mutex<State>,
    added: Condvar,
}

#[derive(Default)]
struct State {
    /// By when to look next, and by id. Each has the pause before that look.
    children: BTreeMap<(Instant, u32), (Child, Duration)>,
    has_thread: bool,
}

impl State {
    fn look_after(&mut self, pause: Duration, child: Child) {
        self.children.insert((Instant::now() + pause, child.id()), (child, pause));
    }
}

pub(super) fn reap_later(child: Child) {
    static ORPHANS: PerProcess<Orphans> = PerProcess::new();
    let orphans = ORPHANS.get_or_init(Orphans::default);
    let mut state = lock(&orphans.state);
    state.look_after(FIRST_PAUSE, child);
    orphans.added.notify_one();
    if !state.has_thread {
        match sys::with_signals_blocked(|| threads::spawn("reaper", || orphans.reap_all())) {
            Ok(_) => state.has_thread = true,
            Err(error) => {
                cokern::report(format_args!(
                    "a dropped child is reaped only with the next: {error}"
                ));
            }
        }
    }
}

impl Orphans {
    fn reap_all(&self) {
        let mut state = lock(&self.state);
        while let Some(first) = state.children.first_entry() {
            let left = first.key().0.saturating_duration_since(Instant::now());
            if left.is_zero() {
                let (mut child, pause) = first.remove();
                if matches!(child.try_wait(), Ok(None)) {
                    state.look_after(LONGEST_PAUSE.min(2 * pause), child);
                }
            } else {
                state =
                    self.added.wait_timeout(state, left).unwrap_or_else(PoisonError::into_inner).0;
            }
        }
        state.has_thread = false;
    }
}
