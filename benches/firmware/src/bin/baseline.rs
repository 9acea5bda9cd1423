//! No tasks: the flash that the others add to.

#![no_std]
#![no_main]

use cokern_firmware_figures::{fail, show};

#[cortex_m_rt::entry]
fn main() -> ! {
    (1..=3).for_each(show);
    fail()
}
