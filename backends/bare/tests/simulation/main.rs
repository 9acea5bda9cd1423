//! Firmware in the simulator.

mod chip;
mod planted;

use std::time::Duration;

const MILLISECOND: Duration = Duration::from_millis(1);
