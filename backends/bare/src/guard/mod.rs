//! Guards for static stacks. Each stops the program on an overflow, and calls the user's handler.
//!
//! | guard | processors | notices | takes from each stack |
//! |---|---|---|---|
//! | `StackLimit` | v8-M mainline | any overflow, before it writes | 8 bytes |
//! | `Mpu` | v7-M | an access to the 256 bytes below the stack | 256 to 496 bytes |
//! | `Pmp` | RISC-V with user mode | an access to the 256 bytes below the stack | 512 to 752 bytes |
//! | [`Canary`] | any without a stack-limit register | a write to the 32 bytes below the stack, at the next switch | 32 bytes |
//!
//! Thumb and RISC-V code has no stack probes, so a large frame can jump over a region or a canary.
//! That is why only `StackLimit` is safe to make. The others still report such a frame if it makes a
//! blocking call. None of them guards the main stack.

#![allow(unsafe_code)]

mod canary;
#[cfg(armv7m)]
mod mpu;
#[cfg(target_arch = "riscv32")]
mod pmp;
#[cfg(armv8m_main)]
mod stack_limit;

use core::cell::Cell;
use core::fmt;

pub use canary::Canary;
use cokern::stack::Guarded;
#[cfg(armv7m)]
pub use mpu::Mpu;
#[cfg(target_arch = "riscv32")]
pub use pmp::Pmp;
#[cfg(armv8m_main)]
pub use stack_limit::StackLimit;

/// The stack that overflowed.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Overflow<'a> {
    /// The name of its task or coroutine.
    pub name: &'a str,
    /// Its size in bytes.
    pub size: usize,
}

impl fmt::Display for Overflow<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} overflowed its stack of {} bytes", self.name, self.size)
    }
}

#[cfg(feature = "defmt")]
impl defmt::Format for Overflow<'_> {
    fn format(&self, f: defmt::Formatter<'_>) {
        defmt::write!(f, "{=str:?} overflowed its stack of {=usize} bytes", self.name, self.size);
    }
}

/// Called on an overflow, perhaps inside a fault handler. It logs, resets or halts.
pub type Handler = fn(Overflow<'_>) -> !;

/// # Safety
/// `stack` is alive.
unsafe fn report(stack: Guarded, handler: Handler) -> ! {
    // SAFETY: as the caller promises.
    handler(unsafe { Overflow { name: stack.name(), size: stack.size() } })
}

/// The running stack. Each type of guard has one of these, in a static.
struct Current(Cell<Option<Guarded>>);

// SAFETY: the `new` of each such guard demands a single core, and a fault handler only reads this
// word.
unsafe impl Sync for Current {}

impl Current {
    const fn none() -> Self {
        Self(Cell::new(None))
    }

    fn contains(&self, address: usize) -> bool {
        // SAFETY: the current stack is alive.
        self.0.get().is_some_and(|stack| unsafe {
            address.wrapping_sub(stack.limit().addr()) < stack.size()
        })
    }
}

/// Whether the caller is on none of the stacks that guards have been told of, although a task runs.
fn has_jumped() -> bool {
    let currents = [
        &canary::CURRENT,
        #[cfg(armv7m)]
        &mpu::CURRENT,
        #[cfg(target_arch = "riscv32")]
        &pmp::CURRENT,
    ];
    let here = 0_u8;
    !currents.iter().any(|current| current.contains((&raw const here).addr()))
}

/// Faults on the region below `stack`, so that the overflow is handled as any other, off this stack.
///
/// # Safety
/// `stack` is alive, and its guard took at least a byte.
#[cfg(any(armv7m, target_arch = "riscv32"))]
unsafe fn touch_region(stack: Guarded) {
    // SAFETY: as the caller promises. The limit lies directly above the region.
    unsafe { stack.limit().sub(1).cast::<core::mem::MaybeUninit<u8>>().read_volatile() };
}

/// The bytes from `start` to the end of the first region of `size` that is aligned to its size.
#[cfg(any(armv7m, target_arch = "riscv32"))]
fn through_aligned_region(start: *mut u8, size: usize) -> usize {
    start.addr().wrapping_neg() % size + size
}
