//! How many transfers a task may still make once it is cancelled or timed out.
//!
//! Some must succeed, or a `BufWriter` would lose its contents as it is dropped. One must fail, or a
//! loop that never has to wait would never end. The flush comes after that failure, so writes have a
//! reserve beyond it.

use super::{Status, TaskPtr};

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

/// Counts a transfer of `bytes`, and returns whether it may go ahead.
pub(super) fn admit(task: TaskPtr, writes: bool, bytes: usize) -> bool {
    const SHIFT: u32 = Status::LATE_CALLS.bits().trailing_zeros();
    let status = task.status.get();
    let count = (status & Status::LATE_CALLS).bits() >> SHIFT;
    let cost = (1 + bytes / BYTES_PER_CALL).min(HIGHEST_COST) as u32;
    let (admitted, count) = match count {
        READS.. if !writes => (false, count),
        ..WRITES => (true, WRITES.min(count + cost)),
        WRITES => (false, count + 1),
        _ if count <= WRITES + RESERVE => (true, count + 1),
        _ => (false, count),
    };
    task.status.set((status - Status::LATE_CALLS) | Status::from_bits_retain(count << SHIFT));
    admitted
}
