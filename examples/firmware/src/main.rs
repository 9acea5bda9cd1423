//! Starts the two tasks on the board.

#![no_std]
#![no_main]

use cokern::{Kernel, KernelStorage, TaskStorage};
use cokern_bare::Tickless;
use cokern_bare::guard::Mpu;
use cokern_bare::timer::SysTick;
use cortex_m_rt::{ExceptionFrame, entry, exception};
use shell::{blink, board};

static KERNEL: KernelStorage<Tickless<SysTick>> = KernelStorage::new();
static BLINK_STACK: TaskStorage<1536> = TaskStorage::new();
static SHELL_STACK: TaskStorage<4096> = TaskStorage::new();

// SAFETY: the stacks are ample (the shell's `tasks` shows their use), and the MPU is otherwise free.
static GUARD: Mpu = unsafe { Mpu::new(|overflow| panic!("{overflow}")) };

#[entry]
fn main() -> ! {
    board::init();
    // SAFETY: nothing else uses SysTick.
    let poller = Tickless::new(unsafe { SysTick::new(board::HERTZ) }.counts_in_sleep());
    let mut kernel = Kernel::builder(poller).guard(&GUARD).build_in(&KERNEL).unwrap();
    kernel
        .task()
        .name("blink")
        .storage(&BLINK_STACK)
        .measure_stack()
        .spawn(blink)
        .unwrap()
        .detach();
    let shell = kernel.task().name("shell").storage(&SHELL_STACK).measure_stack().spawn(shell::run);
    kernel.join(shell.unwrap()).unwrap().unwrap();
    semihosting::process::exit(0)
}

/// With a chip's own crate, these would be two `#[interrupt]` functions.
#[exception]
unsafe fn DefaultHandler(number: i16) {
    match number {
        0 => board::on_received(),
        1 => board::on_sent(),
        _ => panic!("unexpected interrupt {number}"),
    }
}

#[exception]
fn SysTick() {
    SysTick::on_interrupt();
}

#[exception]
unsafe fn HardFault(frame: &ExceptionFrame) -> ! {
    GUARD.on_fault();
    panic!("a fault at {:#x}", frame.pc());
}
