//! Two tasks yield to each other.

#![no_std]
#![no_main]

use cokern::{Cx, Kernel, TaskStorage};
use cokern_bare::timer::SysTick;
use cokern_firmware_figures::{GUARD, KERNEL, YIELDS, fail, poller, report_yields, start_counting};

static STACKS: [TaskStorage<2048>; 2] = [const { TaskStorage::new() }; 2];

fn yielder(cx: &Cx) {
    start_counting();
    for _ in 0..YIELDS {
        cx.yield_now().unwrap();
    }
    report_yields();
}

#[cortex_m_rt::entry]
fn main() -> ! {
    let mut kernel =
        Kernel::builder(poller()).guard(GUARD).stacks(&STACKS).build_in(&KERNEL).unwrap();
    for _ in 0..2 {
        kernel.spawn(yielder).unwrap().detach();
    }
    kernel.run().unwrap();
    fail()
}

#[cortex_m_rt::exception]
fn SysTick() {
    SysTick::on_interrupt();
}
