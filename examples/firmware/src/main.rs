//! A shell on the serial port, beside a blinking LED.

#![no_std]
#![no_main]

mod board;
mod shell;

use core::sync::atomic::{AtomicU32, Ordering};
use core::time::Duration;

use cokern::{Cx, Kernel, KernelStorage, Result, TaskStorage};
use cokern_bare::Tickless;
use cokern_bare::guard::Mpu;
use cokern_bare::timer::SysTick;
use cortex_m_rt::{ExceptionFrame, entry, exception};

static KERNEL: KernelStorage<Tickless<SysTick>> = KernelStorage::new();
static BLINK_STACK: TaskStorage<1536> = TaskStorage::new();
static SHELL_STACK: TaskStorage<4096> = TaskStorage::new();

// SAFETY: the stacks are ample (the shell's `tasks` shows their use), and the MPU is otherwise free.
static GUARD: Mpu = unsafe { Mpu::new(|overflow| panic!("{overflow}")) };

static BLINK_MILLIS: AtomicU32 = AtomicU32::new(500);
static BLINKS: AtomicU32 = AtomicU32::new(0);

fn blink(cx: &Cx) -> Result<()> {
    loop {
        for on in [true, false] {
            board::set_led(on);
            cx.sleep(Duration::from_millis(BLINK_MILLIS.load(Ordering::Relaxed).into()))?;
        }
        BLINKS.fetch_add(1, Ordering::Relaxed);
    }
}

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

#[exception]
fn SysTick() {
    SysTick::on_interrupt();
}

#[exception]
unsafe fn HardFault(frame: &ExceptionFrame) -> ! {
    GUARD.on_fault();
    panic!("a fault at {:#x}", frame.pc());
}
