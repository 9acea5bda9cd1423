//! Spinning briefly for another core's answer, which is far cheaper than a sleep and a wake-up.

use std::cell::Cell;
use std::hint;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use super::Caller;
use crate::threads;

/// The usual limit of a spin. It exceeds a thread's wake-up time; otherwise, once one of two
/// callers that answer each other had slept, both would sleep every time.
const LONGEST: Duration = Duration::from_micros(50);
/// On a busy machine a wake-up can take far longer than `LONGEST`. So each quick answer adds this,
/// which is less than it saved, to `RESERVE`.
const RESERVE_PER_HIT: Duration = Duration::from_micros(1);
const MOST_RESERVE: Duration = Duration::from_millis(10);
const CHECKS_PER_YIELD: u32 = 8;
const MOST_SKIPPED: u32 = 255;

thread_local! {
    /// How many spins to skip after the next one that fails, and how many are still to be skipped.
    static BACKOFF: Cell<(u32, u32)> = const { Cell::new((0, 0)) };
    /// The time that spins may spend beyond `LONGEST`.
    static RESERVE: Cell<Duration> = const { Cell::new(Duration::from_millis(1)) };
}

/// Spins until `hint` holds or the time is up. After repeated failures it skips the spin.
///
/// A task spins only while its kernel has nothing else to run, and yields meanwhile, so that
/// timers and sockets are not kept waiting.
pub(super) fn spin_until(caller: Caller<'_>, hint: impl Fn() -> bool) {
    static PARALLEL: LazyLock<bool> = LazyLock::new(threads::can_run_in_parallel);
    // How often a spin yields depends on the real clock, so a simulation would not repeat.
    if caller.is_simulated() {
        return;
    }
    let (penalty, skipped) = BACKOFF.get();
    if skipped > 0 || !*PARALLEL {
        BACKOFF.set((penalty, skipped.saturating_sub(1)));
        return;
    }
    let (mut start, reserve) = (None, RESERVE.get());
    for round in 1u32.. {
        if !caller.may_spin() {
            break;
        }
        for _ in 0..CHECKS_PER_YIELD {
            if hint() {
                BACKOFF.set((penalty / 2, 0));
                if start.is_none() {
                    RESERVE.set(MOST_RESERVE.min(reserve + RESERVE_PER_HIT));
                }
                return;
            }
            hint::spin_loop();
        }
        // Most answers come within four rounds, so do not read the clock before that.
        if round > 4
            && let Some(over) =
                start.get_or_insert_with(Instant::now).elapsed().checked_sub(LONGEST)
        {
            RESERVE.set(reserve.saturating_sub(over));
            if over >= reserve {
                BACKOFF.set(((penalty * 2 + 1).min(MOST_SKIPPED), penalty));
                break;
            }
        }
    }
}
