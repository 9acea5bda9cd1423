//! Detecting a task that runs for too long without yielding.
//!
//! A separate thread samples each busy core periodically, which adds nothing to a task switch.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use cokern::Result;
use cokern::inspect::TaskId;
use cokern::kernel::{Label, Sample};

use super::handle::Activity;
use crate::sync::lock;
use crate::sys::MemoryReader;

const SAMPLES_PER_LIMIT: u32 = 4;
const LEAST_INTERVAL: Duration = Duration::from_millis(1);

/// A task that has kept its core for longer than the [watchdog](super::RuntimeBuilder::watchdog)
/// allows.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Stall {
    /// The core.
    pub core: usize,
    /// The task's number there.
    pub task: TaskId,
    /// The task's name; empty if it has none.
    pub name: String,
    /// How long it has been seen to run without blocking or yielding.
    pub held: Duration,
}

impl fmt::Display for Stall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { core, task, name, held } = self;
        write!(f, "{} has held core {core} for {held:.0?}", Label(*task, name))
    }
}

/// What the watchdog's thread shares with the cores.
pub(super) struct Watchdog {
    memory: Mutex<MemoryReader>,
    /// Every core is idle, so the thread sleeps until [`note_busy`](Self::note_busy).
    dormant: AtomicBool,
    stopped: Mutex<bool>,
    changed: Condvar,
}

/// Consecutive equal samples of one core: it has not switched tasks.
struct Streak {
    sample: Sample,
    since: Instant,
    /// The time until it is reported. It falls by one interval a sample, not by the clock, so that
    /// time in which the whole process was stopped does not count.
    left: Duration,
}

impl Watchdog {
    pub(super) fn new() -> Result<Self> {
        let memory = Mutex::new(MemoryReader::new()?);
        let (dormant, stopped, changed) = Default::default();
        Ok(Self { memory, dormant, stopped, changed })
    }

    /// The task that `core` is running, if any.
    pub(super) fn sample(&self, core: &Activity) -> Option<Sample> {
        let (memory, probe) = (lock(&self.memory), lock(&core.probe));
        (*probe)?.sample(|address, length| memory.read(address, length))
    }

    /// A core calls this when it stops being idle.
    pub(super) fn note_busy(&self, core: &Activity) {
        // Pairs with `pause`: either it sees this store, or the load below sees `dormant`.
        core.idle.store(false, Ordering::SeqCst);
        if self.dormant.load(Ordering::SeqCst) {
            let _locked = lock(&self.stopped);
            self.dormant.store(false, Ordering::SeqCst);
            self.changed.notify_one();
        }
    }

    pub(super) fn stop(&self) {
        *lock(&self.stopped) = true;
        self.changed.notify_one();
    }

    /// Waits until a core is busy, and then for `interval`. Returns false once it is stopped.
    fn pause(&self, cores: &[Activity], interval: Duration) -> bool {
        let stopped = lock(&self.stopped);
        self.dormant.store(true, Ordering::SeqCst);
        if !cores.iter().all(|core| core.idle.load(Ordering::SeqCst)) {
            self.dormant.store(false, Ordering::SeqCst);
        }
        let sleeps = |stopped: &mut bool| !*stopped && self.dormant.load(Ordering::SeqCst);
        let stopped =
            self.changed.wait_while(stopped, sleeps).unwrap_or_else(PoisonError::into_inner);
        let waited = self.changed.wait_timeout_while(stopped, interval, |stopped| !*stopped);
        !*waited.unwrap_or_else(PoisonError::into_inner).0
    }

    /// Reports each task that keeps a core for `limit`, once, until it is stopped.
    pub(super) fn run(&self, cores: &[Activity], limit: Duration, mut report: impl FnMut(&Stall)) {
        let interval = (limit / SAMPLES_PER_LIMIT).max(LEAST_INTERVAL);
        let mut streaks = Vec::from_iter(cores.iter().map(|_| None::<Streak>));
        while self.pause(cores, interval) {
            for (core, (activity, streak)) in cores.iter().zip(&mut streaks).enumerate() {
                let sample = (!activity.idle.load(Ordering::Relaxed))
                    .then(|| self.sample(activity))
                    .flatten();
                let Some(same) =
                    streak.as_mut().filter(|streak| Some(&streak.sample) == sample.as_ref())
                else {
                    *streak = sample.map(|sample| Streak {
                        sample,
                        since: Instant::now(),
                        left: limit.max(interval),
                    });
                    continue;
                };
                if !same.left.is_zero() && same.left <= interval {
                    let Sample { task, name, .. } = same.sample.clone();
                    report(&Stall { core, task, name, held: same.since.elapsed() });
                }
                same.left = same.left.saturating_sub(interval);
            }
        }
    }
}
