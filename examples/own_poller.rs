//! A kernel inside a game's frame loop, on a poller of the game's own.
//!
//! Scripts block on doors as they would on sockets. The game gives them 2 ms a frame, and never
//! blocks in the kernel.

use std::collections::{HashMap, HashSet};
use std::task::Waker;
use std::thread;
use std::time::{self, Duration};

use cokern::poller::{Events, Interest, Source, Timeout, Watch};
use cokern::{Budget, Cx, Failure, Instant, Kernel, Poller};

const FRAME: Duration = Duration::from_millis(16);
const SCRIPT_TIME: Duration = Duration::from_millis(2);

/// A source is a door, which is ready while it is open.
struct Doors {
    started: time::Instant,
    open: HashSet<Source>,
    watches: HashMap<Source, Watch>,
}

impl Poller for Doors {
    fn now(&self) -> Instant {
        Instant::ZERO + self.started.elapsed()
    }

    fn watch(&mut self, watch: Watch) -> cokern::Result<()> {
        self.watches.insert(watch.source(), watch);
        Ok(())
    }

    fn unwatch(&mut self, door: Source) {
        self.watches.remove(&door);
    }

    // Returning early is always allowed, and `step` never asks for more.
    fn poll(&mut self, _: Timeout, events: &mut Events<'_>) -> cokern::Result<()> {
        for (_, watch) in self.watches.extract_if(|door, _| self.open.contains(door)) {
            events.push(watch, Interest::all());
        }
        Ok(())
    }

    // There is no wait to end: the next frame comes anyway.
    fn waker(&self) -> Waker {
        Waker::noop().clone()
    }
}

fn guard(cx: &Cx, door: u64) -> cokern::Result<()> {
    cx.wait(Source(door), Interest::READABLE)?;
    println!("guard {door} sees the door open, and hesitates");
    cx.sleep(Duration::from_millis(50))?;
    println!("guard {door} walks through");
    Ok(())
}

/// More work than one frame has time for, in slices of 100 µs.
fn find_path(cx: &Cx) -> cokern::Result<()> {
    for _ in 0..200 {
        let slice = time::Instant::now();
        while slice.elapsed() < Duration::from_micros(100) {}
        cx.yield_now()?;
    }
    println!("the path is found");
    Ok(())
}

fn main() -> Result<(), Failure> {
    let started = time::Instant::now();
    let mut kernel = Kernel::new(Doors { started, open: HashSet::new(), watches: HashMap::new() });
    for door in 1..=3 {
        kernel.spawn(move |cx| guard(cx, door))?.detach();
    }
    kernel.spawn(find_path)?.detach();

    let mut longest = Duration::ZERO;
    for frame in 1u64.. {
        let start = time::Instant::now();
        if frame % 5 == 0 {
            kernel.poller().open.insert(Source(frame / 5));
        }
        let step = kernel.step(Budget::time(SCRIPT_TIME))?;
        longest = longest.max(start.elapsed());
        if step.is_finished() {
            println!(
                "{frame} frames; the longest step took {longest:.2?}, on a budget of {SCRIPT_TIME:?}"
            );
            break;
        }
        thread::sleep(FRAME.saturating_sub(start.elapsed()));
    }
    Ok(())
}
