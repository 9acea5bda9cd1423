//! Reporting a loop that makes no blocking call. Only another thread can, since the run never goes on.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::simulation::world::Beacon;

/// Time is counted in these, not by the clock, so that a stop in a debugger does not count.
const TICK: Duration = Duration::from_millis(500);
const TICKS_TO_REPORT: u32 = 6;
const TICKS_TO_ABORT: u32 = 120;

/// Watches the thread that has made it, until it is dropped.
pub(super) struct Watchdog(Option<(Sender<()>, JoinHandle<()>)>);

impl Watchdog {
    pub(super) fn start() -> Self {
        let (beacon, (stop, stopped)) = (Beacon::own(), mpsc::channel());
        beacon.set_seed(None);
        let watch = move || {
            let (mut beats, mut ticks) = (beacon.beats(), 0);
            while stopped.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
                let before = std::mem::replace(&mut beats, beacon.beats());
                ticks = if beats.is_some() && beats == before { ticks + 1 } else { 0 };
                act(&beacon, ticks);
            }
        };
        // Without a thread, the search itself can still go on.
        let thread = thread::Builder::new().name("cokern-watchdog".into()).spawn(watch);
        Self(thread.ok().map(|thread| (stop, thread)))
    }
}

fn act(beacon: &Arc<Beacon>, ticks: u32) {
    // The test itself may be waiting for something of its own, so only a task ends the process.
    let aborts = ticks == TICKS_TO_ABORT && beacon.is_in_task();
    if ticks == TICKS_TO_REPORT || aborts {
        let (who, time) = (beacon.runner(), TICK * ticks);
        let run =
            beacon.seed().map_or("a replay, a regression or an exhaustive search".into(), |seed| {
                format!("the run with seed {seed} (COKERN_SEED={seed})")
            });
        let text = format!(
            "\ncokern: in {run}, {who} has made no blocking call for {time:?}. If it is in an endless loop, or \
             waits for a `std` lock or channel, the simulation cannot go on.\n"
        );
        // Unlike `eprint!`, this is not captured by the test harness, which would never show it.
        _ = io::stderr().write_all(text.as_bytes());
    }
    if aborts {
        std::process::abort();
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.0.take() {
            drop(stop);
            _ = thread.join();
        }
    }
}
