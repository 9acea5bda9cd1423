//! Polling with backoff, for conditions that the system has no event for.

use std::time::Duration;

use cokern::kernel::Wait;
use cokern::{Cx, Error, Result};

/// Repeats `call` after growing pauses, until it would not block. After a timeout or a cancellation
/// it tries once more.
pub(crate) fn with_backoff<T>(
    cx: &Cx,
    wait: &Wait<'_>,
    mut call: impl FnMut() -> Result<T>,
) -> Result<T> {
    let (mut pause, mut waited) = (Duration::from_micros(100), Ok(()));
    loop {
        match call() {
            Err(Error::WouldBlock) => waited?,
            outcome => return outcome,
        }
        if cx.now() >= wait.deadline() {
            return Err(Error::TimedOut);
        }
        waited = cx.sleep_until(wait.deadline().min(cx.now() + pause));
        pause = Duration::from_millis(50).min(pause * 2);
    }
}
