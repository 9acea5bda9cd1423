//! One task sleeps and raises a signal; another waits for it and lights the LEDs.

#![no_std]
#![no_main]

use core::time::Duration;

use cokern::{Cx, Kernel, Signal, TaskStorage};
use cokern_bare::timer::SysTick;
use cokern_firmware_figures::{GUARD, KERNEL, fail, poller, show};
use cortex_m_rt::{entry, exception};

const STACK: usize = if cfg!(feature = "mpu") { 1024 } else { 512 };

static STACKS: [TaskStorage<STACK>; 2] = [const { TaskStorage::new() }; 2];
static TICK: Signal = Signal::new();

fn ticker(cx: &Cx) {
    while cx.sleep(Duration::from_millis(10)).is_ok() {
        TICK.raise();
    }
}

fn blinker(cx: &Cx) {
    (1..).take_while(|_| TICK.wait(cx).is_ok()).for_each(show);
}

#[entry]
fn main() -> ! {
    let mut kernel =
        Kernel::builder(poller()).guard(GUARD).build_in(&KERNEL).unwrap_or_else(|_| fail());
    for (index, storage) in STACKS.iter().enumerate() {
        let task = if index == 0 { ticker } else { blinker };
        kernel.task().storage(storage).spawn(task).unwrap_or_else(|_| fail()).detach();
    }
    let _ = kernel.run();
    fail()
}

#[exception]
fn SysTick() {
    SysTick::on_interrupt();
}
