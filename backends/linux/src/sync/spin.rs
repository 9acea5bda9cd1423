//! A short look for another core's answer, before a sleep and a wake-up that would cost far more.

use std::cell::Cell;
use std::hint;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use super::Caller;
use crate::threads;

/// Longer than it takes to wake a thread. Otherwise two callers that answer each other would, after
/// one had slept, both sleep every time.
const LONGEST: Duration = Duration::from_micros(50);
/// On a busy host a wake-up can take far longer. So each quick answer, which has saved more than this,
/// adds it to a reserve for outlasting one.
const EARNED: Duration = Duration::from_micros(1);
const MOST_RESERVE: Duration = Duration::from_millis(10);
const LOOKS_PER_YIELD: u32 = 8;
const MOST_SKIPPED: u32 = 255;

thread_local! {
    /// How many spins to leave out after the next miss, and how many are still to be left out.
    static BACKOFF: Cell<(u32, u32)> = const { Cell::new((0, 0)) };
    static RESERVE: Cell<Duration> = const { Cell::new(Duration::from_millis(1)) };
}

/// Spins until `hint` holds, if that is likely to pay.
///
/// A task spins only while its kernel has nothing else to run, and yields meanwhile, so that
/// timers and sockets are not kept waiting.
pub(super) fn spin_until(caller: Caller<'_>, hint: impl Fn() -> bool) {
    static PARALLEL: LazyLock<bool> = LazyLock::new(|| {
        threads::allowed_processors().is_ok_and(|processors| processors.len() > 1)
    });
    let (penalty, skipped) = BACKOFF.get();
    if skipped > 0 || !*PARALLEL {
        BACKOFF.set((penalty, skipped.saturating_sub(1)));
        return;
    }
    let (mut start, reserve) = (None, RESERVE.get());
    for round in 1u32.. {
        if !caller.can_linger() {
            break;
        }
        for _ in 0..LOOKS_PER_YIELD {
            if hint() {
                BACKOFF.set((penalty / 2, 0));
                if start.is_none() {
                    RESERVE.set(MOST_RESERVE.min(reserve + EARNED));
                }
                return;
            }
            hint::spin_loop();
        }
        // The usual answer comes before the clock is first read.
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
