//! The same few things on each board: a timer, a guard, and an alarm that is not the kernel's.

#[cfg_attr(target_arch = "arm", path = "cortex_m.rs")]
#[cfg_attr(target_arch = "riscv32", path = "riscv.rs")]
mod chip;

use core::cell::Cell;

#[cfg(board = "mps2-an505")]
pub use chip::CANARY;
#[cfg(target_arch = "riscv32")]
pub use chip::HIDE_FAULT_ADDRESS;
pub use chip::{FREQUENCY, GUARD, GUARD_BYTES, Timer, init, restart, timer};
use critical_section::Mutex;

static HANDLER: Mutex<Cell<fn()>> = Mutex::new(Cell::new(|| ()));

/// Calls `handler` once from an interrupt, `nanos` from now.
pub fn interrupt_after(nanos: u32, handler: fn()) {
    critical_section::with(|cs| HANDLER.borrow(cs).set(handler));
    chip::set_alarm(nanos);
}

fn on_alarm() {
    critical_section::with(|cs| HANDLER.borrow(cs).get())();
}

/// A device register.
#[derive(Clone, Copy)]
struct Register(usize);

impl Register {
    fn write(self, value: u32) {
        // SAFETY: the boards make these only from their devices' addresses.
        unsafe { (self.0 as *mut u32).write_volatile(value) }
    }
}
