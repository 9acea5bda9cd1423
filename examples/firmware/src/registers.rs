//! The board's device registers. In tests, `simulated/registers.rs` takes this file's place.

use crate::board::Register;

pub fn read(register: Register) -> u32 {
    // SAFETY: each is the address of a device register of this board.
    unsafe { (register as usize as *const u32).read_volatile() }
}

pub fn write(register: Register, value: u32) {
    // SAFETY: as in `read`.
    unsafe { (register as usize as *mut u32).write_volatile(value) }
}
