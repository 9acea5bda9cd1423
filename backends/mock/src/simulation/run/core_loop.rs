//! What stands in for the loop of a runtime's core.
//!
//! The world runs the core's tasks itself. The code that would call `Kernel::turn` is a task of another
//! thread, the *driver*, for which a turn is a wait until a real one would have returned.

use std::cell::Cell;
use std::rc::Rc;
use std::task::Waker;
use std::time::Duration;

use cokern::kernel::{Probe, Wait};
use cokern::machine::KernelLoop;
use cokern::{Cx, Error, Failure, Instant, Result};

use super::thread::Thread;

/// A real round has about this many hand-overs and blocking calls.
const ROUND: u32 = 128;

pub(super) struct Driver {
    waker: Waker,
    /// What is left of the round that it waits for, or zero.
    left: Cell<u32>,
}

impl Driver {
    pub(super) fn wake(&self) {
        self.left.set(0);
        self.waker.wake_by_ref();
    }

    /// Counts a slice or a call of the core's. One that `ends_round` has left no task ready.
    pub(super) fn note_slice(&self, ends_round: bool) {
        match self.left.get() {
            0 => {}
            left if left == 1 || ends_round => self.wake(),
            left => self.left.set(left - 1),
        }
    }
}

pub(super) struct CoreLoop {
    /// The driver's own kernel.
    own: Cx,
    waker: Waker,
    core: Rc<Thread>,
}

impl CoreLoop {
    pub(super) fn new(own: &Cx, waker: Waker, core: Rc<Thread>) -> Self {
        core.hooks.driver.replace(Some(Driver { waker: waker.clone(), left: Cell::new(0) }));
        Self { own: own.clone(), waker, core }
    }
}

impl Drop for CoreLoop {
    fn drop(&mut self) {
        self.core.hooks.driver.take();
        self.core.hooks.process.threads.wake(self.core.hooks.index);
    }
}

impl KernelLoop for CoreLoop {
    fn cx(&self) -> &Cx {
        &self.core.cx
    }

    fn waker(&self) -> Waker {
        self.waker.clone()
    }

    fn probe(&self) -> Option<Probe> {
        None
    }

    fn turn(&mut self, latest: Instant, awake: &mut dyn FnMut()) -> Result<()> {
        let check_alive =
            || if self.core.hooks.process.is_dead() { Err(Error::Cancelled) } else { Ok(()) };
        check_alive()?;
        let (is_busy, mut has_parked) = (self.core.cx.has_ready(), false);
        // Tasks that an event wakes run without the driver, which only has to hear of their end.
        self.core
            .hooks
            .driver
            .borrow()
            .iter()
            .for_each(|driver| driver.left.set(if is_busy { ROUND } else { 0 }));
        if !is_busy && latest <= self.own.now() {
            self.waker.wake_by_ref();
        }
        let latest = if is_busy || latest <= self.own.now() { Instant::NEVER } else { latest };
        let wait = Wait::new("Kernel::turn").uncancellable().until(latest);
        _ = self.own.park_until(&wait, || std::mem::replace(&mut has_parked, true).then_some(()));
        awake();
        check_alive()
    }

    fn close_by(&mut self, deadline: Instant) {
        self.core.close(deadline);
    }

    fn shutdown(&mut self, grace: Duration) -> Result<(), Failure> {
        let deadline = self.own.now() + grace;
        self.close_by(deadline);
        while self.core.live_tasks() > 0 {
            self.turn(deadline, &mut || ())?;
            if self.core.live_tasks() > 0 && self.own.now() >= deadline {
                return Err(Error::TimedOut.into());
            }
        }
        Ok(())
    }

    /// Tasks that remain go on running, and the run fails if they never end.
    fn end_tasks(&mut self) {}
}
