//! The reads and writes that a task may still make once it is cancelled or timed out.
//!
//! A limited number of writes still succeed, so that a `BufWriter` can flush. Then one fails, to end
//! a loop that never has to wait. A few more succeed after that, for the flush on the way out.

#![allow(unsafe_code)]

use super::Cx;
use crate::base::{Error, Result};

/// Reads stop here, which leaves the rest for writing out what they brought.
const READS: u32 = 100;
/// The write that finds this many fails.
const WRITES: u32 = 200;
/// Writes that succeed after that one.
const RESERVE: u32 = 50;
/// A call counts once more for each of these, so that a loop of large writes ends sooner.
const BYTES_PER_CALL: usize = 64 << 10;
/// But no single call uses up the count.
const HIGHEST_COST: usize = 20;

impl Cx {
    /// The checkpoint of a call that moves `bytes` in or out, and tries that before it waits.
    ///
    /// For a while, a cancelled, timed-out or panicking task may still write. A timed-out one may also
    /// read, since the data may have come in time.
    ///
    /// # Errors
    /// As [any blocking call](Cx#errors-of-blocking-calls).
    #[doc(hidden)]
    #[inline(always)]
    #[track_caller]
    pub fn begin_transfer(
        &self,
        operation: &'static str,
        writes: bool,
        bytes: usize,
    ) -> Result<()> {
        // Not `checkpoint`, which would record a failure for a call that is then admitted.
        // SAFETY: `count_call` runs no user code that could suspend, and the task is not kept.
        let error = match unsafe { self.blockable() } {
            // SAFETY: `blockable` has shown that we run on the task.
            Ok(task) if unsafe { self.scheduler().count_call(task, operation) } => return Ok(()),
            Ok(task) if !self.must_stop(task) => return Ok(()),
            Ok(_) => Error::Cancelled,
            Err(error) => error,
        };
        self.admit_late(writes, bytes, error).inspect_err(|&error| self.note_failure(error))
    }

    /// Records that a transfer has failed. Only then may a timeout take it for its own expiry.
    #[doc(hidden)]
    #[cold]
    pub fn note_failure(&self, error: Error) {
        // SAFETY: the task is not kept.
        if let (Error::Cancelled, Ok(task)) = (error, unsafe { self.own_task() }) {
            let _ = self.check_interruption(task);
        }
    }

    #[cold]
    fn admit_late(&self, writes: bool, bytes: usize, error: Error) -> Result<()> {
        // SAFETY: no user code runs here.
        let task = unsafe { self.scheduler().task_here() }.ok_or(error)?;
        let mut admitted = writes && error == Error::Panicking;
        if error == Error::Cancelled && (writes || !task.is_cancelled_unshielded()) {
            let cost = (1 + bytes / BYTES_PER_CALL).min(HIGHEST_COST) as u32;
            task.update_late_calls(|count| {
                admitted = count < READS || writes && count != WRITES && count <= WRITES + RESERVE;
                match count {
                    ..WRITES if admitted => WRITES.min(count + cost),
                    _ => count + u32::from(admitted || writes && count == WRITES),
                }
            });
        }
        if admitted { Ok(()) } else { Err(error) }
    }
}
