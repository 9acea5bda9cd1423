//! The micro:bit, and the MPS2 with a Cortex-M4 (AN386) or a Cortex-M33 (AN505).

use cokern_bare::guard;
pub use cokern_bare::timer::SysTick as Timer;
use cortex_m_rt::{ExceptionFrame, exception};

use super::Register;
use crate::harness::on_overflow;

#[cfg(board = "microbit")]
// SAFETY: only the overflow tests overflow, into padding.
pub static GUARD: guard::Canary = unsafe { guard::Canary::new(on_overflow) };
#[cfg(board = "mps2-an386")]
// SAFETY: only the overflow tests overflow, with small frames.
pub static GUARD: guard::Mpu = unsafe { guard::Mpu::new(on_overflow) };
#[cfg(board = "mps2-an505")]
pub static GUARD: guard::StackLimit = guard::StackLimit::new(on_overflow);
#[cfg(board = "mps2-an505")]
// SAFETY: the processor stops an overflow.
pub static CANARY: guard::Canary = unsafe { guard::Canary::new(on_overflow) };

/// The least that the guard takes from a stack.
pub const GUARD_BYTES: usize = match () {
    () if cfg!(board = "microbit") => 192,
    () if cfg!(board = "mps2-an386") => 256,
    () => 8,
};

/// The processor's megahertz, and the address and interrupt of its first general timer.
const CHIP: (u32, usize, u32) = match () {
    () if cfg!(board = "microbit") => (16, 0x4000_8000, 8),
    () if cfg!(board = "mps2-an386") => (25, 0x4000_0000, 8),
    () => (20, 0x5000_0000, 3),
};

pub const FREQUENCY: u32 = CHIP.0 * 1_000_000;

const NVIC_ENABLE: Register = Register(0xe000_e100);

fn alarm(offset: usize) -> Register {
    Register(CHIP.1 + offset)
}

pub fn init() {
    // With the soft-float ABI, start-up code leaves the floating-point unit off.
    if cfg!(has_fpu) {
        Register(0xe000_ed88).write(0xf << 20); // CPACR
    }
    if cfg!(board = "microbit") {
        alarm(0x508).write(3); // BITMODE: 32 bits
        alarm(0x510).write(0); // PRESCALER
        alarm(0x200).write(1 << 8); // SHORTS: stop on a match
        alarm(0x304).write(1 << 16); // INTENSET
    }
    NVIC_ENABLE.write(1 << CHIP.2);
}

/// Starts the program again, perhaps from `HardFault`. After a real reset, QEMU would translate all
/// code again.
pub fn restart() -> ! {
    Register(0xe000_e010).write(0); // SYST_CSR
    Register(0xe000_ed04).write(1 << 25); // ICSR: SysTick is not pending
    if !cfg!(board = "microbit") {
        Register(0xe000_ed28).write(u32::MAX); // CFSR
        Register(0xe000_eda0).write(0); // MPU_RASR
    }
    if cfg!(has_fpu) {
        Register(0xe000_ef34).write(3 << 30); // FPCCR: no registers are yet to be stacked
    }
    // SAFETY: nothing of the program is used again. The caller is on the main stack. A handler leaves
    // through an exception frame that it makes up, with only a program counter and the Thumb bit.
    unsafe {
        #[cfg(board = "mps2-an505")]
        core::arch::asm!("msr psplim, {}", in(reg) 0);
        core::arch::asm!(
            "mov sp, r0; cpsie i; mrs r0, ipsr; cmp r0, #0; bne 2f; bx r1",
            "2: subs r1, #1; push {{r1, r2}}; sub sp, #24; bx r3",
            in("r0") &raw const _stack_start,
            in("r1") Reset as *const (),
            in("r2") 1 << 24,
            in("r3") 0xffff_fff9_u32,
            options(noreturn),
        )
    }
}

unsafe extern "C" {
    static _stack_start: u32;
    fn Reset() -> !;
}

pub fn timer() -> Timer {
    // SAFETY: a test has one at a time.
    unsafe { Timer::new(FREQUENCY) }.counts_in_sleep()
}

pub(super) fn set_alarm(nanos: u32) {
    let ticks = (nanos / 1000 * CHIP.0 + nanos % 1000 * CHIP.0 / 1000).max(1);
    if cfg!(board = "microbit") {
        alarm(0x00c).write(1); // CLEAR
        alarm(0x540).write(ticks); // CC[0]
        alarm(0x000).write(1); // START
    } else {
        alarm(0x8).write(u32::MAX); // RELOAD
        alarm(0x4).write(ticks); // VALUE
        alarm(0x0).write(0b1001); // CTRL: count and interrupt
    }
}

#[exception]
unsafe fn DefaultHandler(number: i16) {
    assert_eq!(number as u32, CHIP.2, "unexpected interrupt");
    if cfg!(board = "microbit") {
        alarm(0x140).write(0); // EVENTS_COMPARE[0]
    } else {
        alarm(0x0).write(0);
        alarm(0xc).write(1); // INTCLEAR
    }
    super::on_alarm();
}

#[exception]
fn SysTick() {
    Timer::on_interrupt();
}

#[exception]
unsafe fn HardFault(frame: &ExceptionFrame) -> ! {
    #[cfg(not(board = "microbit"))]
    GUARD.on_fault();
    #[cfg(board = "mps2-an505")]
    CANARY.on_fault();
    panic!("a fault that is no overflow, at {:#x}", frame.pc());
}
