//! The parts of the suite that need a second thread.

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::task::Waker;
use std::time::Duration;
use std::{process, thread};

use cokern::poller::Timeout;

use super::harness::{Harness, QUIET_TIME};
use super::{Fault, Fixture};

pub(super) fn wake_from_thread<F: Fixture>(harness: &mut Harness<'_, F>) -> Result<(), Fault> {
    // First while the poll sleeps, then racing with its start.
    [QUIET_TIME; 2].into_iter().chain([Duration::ZERO; 50]).try_for_each(|delay| {
        let (waker, sent) = (harness.waker.clone(), AtomicBool::new(false));
        thread::scope(|scope| {
            scope.spawn(|| {
                thread::sleep(delay);
                sent.store(true, Ordering::Release);
                waker.wake();
            });
            harness.repeat(|harness| {
                harness.poll_unwatched(Timeout::Never)?;
                Ok(sent.load(Ordering::Acquire).then_some(()))
            })
        })
    })
}

/// Runs `check`, and turns a poll that never returns into a message.
pub(super) fn supervise(
    rule: &str,
    waker: Waker,
    patience: Duration,
    check: impl FnOnce() -> Result<(), Fault>,
) -> Result<(), Fault> {
    thread::scope(|scope| {
        let (running, ended) = mpsc::channel::<()>();
        let supervisor = scope.spawn(move || {
            let stuck = |time| ended.recv_timeout(time) == Err(RecvTimeoutError::Timeout);
            if !stuck(patience.saturating_mul(2)) {
                return false;
            }
            // Keep waking it: the rule may poll many more times.
            for _ in 0..20_000 {
                waker.wake_by_ref();
                if !stuck(Duration::from_millis(1)) {
                    return true;
                }
            }
            // Not `eprintln!`: the test harness would capture that, and the abort would lose it.
            let _ = writeln!(io::stderr(), "the poller hangs under the rule that {rule}");
            process::abort();
        });
        let outcome = check();
        drop(running);
        match supervisor.join() {
            Ok(false) => outcome,
            _ => Err(Fault::Other("a call did not return until the suite woke the poller")),
        }
    })
}
