//! A line on the terminal that shows how far a long search has come.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

const FIRST: Duration = Duration::from_secs(1);
const PERIOD: Duration = Duration::from_millis(250);
const ERASE_LINE: &str = "\r\x1b[K";

pub(super) struct Progress {
    /// When to show it next; never if standard error is not a terminal.
    due: Option<Instant>,
    shown: bool,
    total: u64,
}

impl Progress {
    pub(super) fn new(total: u64) -> Self {
        let due = io::stderr().is_terminal().then(|| Instant::now() + FIRST);
        Self { due, shown: false, total }
    }

    pub(super) fn update(&mut self, done: u64) {
        if let Some(due) = self.due.as_mut().filter(|due| **due <= Instant::now()) {
            (*due, self.shown) = (Instant::now() + PERIOD, true);
            // Unlike `eprint!`, this is not captured by the test harness.
            _ = write!(io::stderr(), "{ERASE_LINE}simulating: run {done} of {}", self.total);
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.shown {
            _ = io::stderr().write_all(ERASE_LINE.as_bytes());
        }
    }
}
