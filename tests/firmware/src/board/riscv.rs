//! QEMU's `virt` machine. The alarm is that of its real-time clock.

use cokern_bare::guard::Pmp;
pub use cokern_bare::timer::MachineTimer as Timer;
use portable_atomic::{AtomicBool, Ordering::Relaxed};
use riscv::interrupt::Interrupt;
use riscv::register::{mcause, mepc, mie};

use super::Register;
use crate::harness::on_overflow;

// SAFETY: only the overflow tests overflow, with small frames.
pub static GUARD: Pmp = unsafe { Pmp::new(on_overflow) };

/// The least that the guard takes from a stack.
pub const GUARD_BYTES: usize = 576;

/// Makes the processor like the RP2350's, whose `mtval` is always zero.
pub static HIDE_FAULT_ADDRESS: AtomicBool = AtomicBool::new(false);

pub const FREQUENCY: u32 = 10_000_000;

const CLOCK: usize = 0x0010_1000;
const CLOCK_INTERRUPT: u32 = 11;
const PLIC: usize = 0x0c00_0000;
const PLIC_CLAIM: Register = Register(PLIC + 0x20_0004);

impl Register {
    fn read(self) -> u32 {
        // SAFETY: as for `write`.
        unsafe { (self.0 as *const u32).read_volatile() }
    }
}

pub fn init() {
    Register(PLIC + 4 * CLOCK_INTERRUPT as usize).write(1); // priority
    Register(PLIC + 0x2000).write(1 << CLOCK_INTERRUPT); // enable
    Register(CLOCK + 0x10).write(1); // IRQ_ENABLED
    // SAFETY: this is no critical section.
    unsafe {
        mie::set_mext();
        riscv::interrupt::enable();
    }
}

/// Starts the program again. After a real reset, QEMU would translate all code again.
pub fn restart() -> ! {
    // SAFETY: nothing of the program is used again.
    unsafe { core::arch::asm!("csrw mstatus, zero; tail _start", options(noreturn)) }
}

pub fn timer() -> Timer {
    // SAFETY: these are the machine's registers.
    unsafe { Timer::new(0x0200_bff8 as *mut u64, 0x0200_4000 as *mut u64, FREQUENCY) }
}

pub(super) fn set_alarm(nanos: u32) {
    let now = u64::from(Register(CLOCK).read()) | u64::from(Register(CLOCK + 4).read()) << 32;
    let due = now + u64::from(nanos);
    Register(CLOCK + 0xc).write((due >> 32) as u32); // ALARM_HIGH
    Register(CLOCK + 0x8).write(due as u32); // ALARM_LOW
}

#[riscv_rt::core_interrupt(Interrupt::MachineExternal)]
fn external() {
    let number = PLIC_CLAIM.read();
    Register(CLOCK + 0x1c).write(1); // CLEAR_INTERRUPT
    PLIC_CLAIM.write(number);
    if number == CLOCK_INTERRUPT {
        super::on_alarm();
    }
}

#[unsafe(export_name = "ExceptionHandler")]
fn exception(_: &riscv_rt::TrapFrame) -> ! {
    if HIDE_FAULT_ADDRESS.load(Relaxed) {
        // SAFETY: nothing relies on the register.
        unsafe { core::arch::asm!("csrw mtval, zero") };
    }
    GUARD.on_fault();
    other_exception()
}

/// Apart, so that `exception` keeps a small frame.
#[inline(never)]
fn other_exception() -> ! {
    panic!("a fault that is no overflow: cause {} at {:#x}", mcause::read().bits(), mepc::read());
}
