//! Prints the size of a control block, and the stack that a task needs to sleep and to wait.

#![no_std]
#![no_main]

use core::time::Duration;

use cokern::{Budget, Cx, Kernel, Signal, TaskStorage};
use cokern_firmware_figures::{GUARD, KERNEL, poller};
use semihosting::{println, process};

static STORAGE: TaskStorage<2048> = TaskStorage::new();
static SIGNAL: Signal = Signal::new();

/// With floating-point state and padding. The task may be interrupted at its deepest.
const EXCEPTION_FRAME: usize = 108;

#[cortex_m_rt::entry]
fn main() -> ! {
    let mut kernel = Kernel::builder(poller()).guard(GUARD).build_in(&KERNEL).unwrap();
    let body = |cx: &Cx| SIGNAL.wait(cx).and_then(|()| cx.sleep(Duration::from_millis(1)));
    let task = kernel.task().storage(&STORAGE).measure_stack().spawn(body).unwrap();
    kernel.step(Budget::slices(1)).unwrap();
    SIGNAL.raise();
    kernel.run().unwrap();
    let stack = task.stack_high_water_mark().unwrap() + EXCEPTION_FRAME;
    println!("{} {stack}", size_of_val(&STORAGE) - 2048);
    process::exit(0)
}

#[cortex_m_rt::exception]
fn SysTick() {
    cokern_bare::timer::SysTick::on_interrupt();
}
