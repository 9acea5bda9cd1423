//! What the measured programs share: the `mps2-an386` board.

#![no_std]

#[cfg(feature = "embassy")]
pub mod embassy_clock;

use cokern::KernelStorage;
use cokern_bare::Tickless;
use cokern_bare::timer::SysTick;
use cortex_m as _;
use semihosting::{println, process};

pub const HERTZ: u32 = 25_000_000;
pub const YIELDS: u32 = 100_000;

/// No task waits on an interrupt's source, so it has no table of watches.
type Poller = Tickless<SysTick, 0>;

pub static KERNEL: KernelStorage<Poller> = KernelStorage::new();

#[inline(always)]
pub fn poller() -> Poller {
    // SAFETY: nothing else uses SysTick.
    Tickless::new(unsafe { SysTick::new(HERTZ) }.counts_in_sleep())
}

/// Embassy's tasks have no guard, so by default cokern's have none either.
#[cfg(not(feature = "mpu"))]
// SAFETY: the same programs run with the MPU, and do not overflow.
pub static GUARD: &cokern::stack::Unguarded = unsafe { cokern::stack::Unguarded::promise() };

#[cfg(feature = "mpu")]
// SAFETY: the tasks have small frames, and the MPU is otherwise unused.
pub static GUARD: &cokern_bare::guard::Mpu = unsafe { &cokern_bare::guard::Mpu::new(|_| fail()) };

#[cfg(feature = "mpu")]
#[cortex_m_rt::exception]
unsafe fn HardFault(_: &cortex_m_rt::ExceptionFrame) -> ! {
    GUARD.on_fault();
    fail()
}

/// Shows `count` on the LEDs. The third ends the program.
pub fn show(count: u32) {
    // SAFETY: this is the board's LED register.
    unsafe { (0x4002_8000 as *mut u32).write_volatile(count) };
    if count == 3 {
        process::exit(0);
    }
}

const TIMER: *mut u32 = 0x4000_0000 as *mut u32;

pub fn start_counting() {
    // SAFETY: these are the reload, value and control registers of the board's first timer.
    unsafe {
        TIMER.add(2).write_volatile(u32::MAX);
        TIMER.add(1).write_volatile(u32::MAX);
        TIMER.write_volatile(1);
    }
}

/// Prints the instructions for each of two tasks' yields, and ends the program.
pub fn report_yields() -> ! {
    // SAFETY: as in `start_counting`.
    let ticks = u32::MAX - unsafe { TIMER.add(1).read_volatile() };
    // A tick is 40 ns, and QEMU is told to count 64 ns for an instruction.
    println!("{}", (ticks / 8 * 5 + YIELDS) / (2 * YIELDS));
    process::exit(0)
}

pub fn fail() -> ! {
    process::exit(1)
}

#[panic_handler]
fn on_panic(_: &core::panic::PanicInfo) -> ! {
    fail()
}
