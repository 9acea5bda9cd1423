//! A shell on the serial port, beside a blinking LED. All of this also runs in the simulator.

#![cfg_attr(not(test), no_std)]

pub mod board;
#[cfg_attr(test, path = "simulated/registers.rs")]
mod registers;
mod shell;
#[cfg(test)]
#[path = "simulated/tests.rs"]
mod tests;

use core::sync::atomic::{AtomicU32, Ordering};
use core::time::Duration;

use cokern::{Cx, Result};
pub use shell::run;

cokern_bare::statics! {
    static BLINK_MILLIS: AtomicU32 = AtomicU32::new(500);
    static BLINKS: AtomicU32 = AtomicU32::new(0);
}

pub fn blink(cx: &Cx) -> Result<()> {
    loop {
        for on in [true, false] {
            board::set_led(on);
            cx.sleep(Duration::from_millis(BLINK_MILLIS.load(Ordering::Relaxed).into()))?;
        }
        BLINKS.fetch_add(1, Ordering::Relaxed);
    }
}
