//! `embedded-hal` delays.

use core::time::Duration;

use cokern::{Cx, Error};
use embedded_hal::delay::DelayNs;

/// A [`DelayNs`] that lets other tasks run.
///
/// Drivers rely on a delay's full length and cannot hear of an error, so cancellation and timeouts
/// do not shorten it. Outside a task, as in start-up code, it spins on the kernel's clock.
///
/// # Panics
/// A delay panics once the kernel has shut down, since its clock is gone.
#[derive(Clone, Debug)]
pub struct Delay {
    cx: Cx,
}

impl Delay {
    /// A delay on the kernel of `cx`.
    pub fn new(cx: &Cx) -> Self {
        Self { cx: cx.clone() }
    }

    fn delay(&self, duration: Duration) {
        // The current tick may be almost over, so start counting at the next: a delay must not be
        // short.
        self.wait(Duration::from_nanos(1));
        self.wait(duration);
    }

    fn wait(&self, duration: Duration) {
        let deadline = self.cx.now() + duration;
        while self.cx.now() < deadline {
            let slept = match self.cx.task_id() {
                Some(_) => self.cx.shield(|| self.cx.sleep_until(deadline)),
                // Outside a task, spin. `waker` only detects a kernel that has shut down; a
                // blocking call would panic if interrupts are still masked.
                None => self.cx.waker().map(drop),
            };
            assert!(slept != Err(Error::Closed), "a delay's kernel has shut down");
        }
    }
}

impl DelayNs for Delay {
    fn delay_ns(&mut self, nanos: u32) {
        self.delay(Duration::from_nanos(nanos.into()));
    }

    fn delay_us(&mut self, micros: u32) {
        self.delay(Duration::from_micros(micros.into()));
    }

    fn delay_ms(&mut self, millis: u32) {
        self.delay(Duration::from_millis(millis.into()));
    }
}
