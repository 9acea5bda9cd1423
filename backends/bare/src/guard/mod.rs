//! Guards for static stacks. Each stops the program on an overflow, and calls the user's handler.
//!
//! | guard | processors | notices | takes from each stack |
//! |---|---|---|---|
//! | `StackLimit` | v8-M mainline | any overflow, before it writes | 8 bytes |
//! | `Mpu` | v7-M | an access to the 256 bytes below the stack | 256 to 496 bytes |
//! | `Pmp` | RISC-V with user mode | an access to the 256 bytes below the stack | 576 to 816 bytes |
//! | [`Canary`] | any without a stack-limit register | a write to the 192 bytes below the stack, at the next switch | 192 bytes |
//!
//! Thumb and RISC-V code has no stack probes, so a large frame can jump over a region or a canary.
//! That is why only `StackLimit` is safe to make. The others still report such a frame if it makes a
//! blocking call, and cokern probes the stack before each large frame of its own.
//!
//! None of them guards the main stack.

#![allow(unsafe_code)]

mod canary;
#[cfg(armv7m)]
mod mpu;
#[cfg(target_arch = "riscv32")]
mod pmp;
#[cfg(armv8m_main)]
mod stack_limit;

use core::arch::asm;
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

/// [`report`] for the current stack, from one that has room: the main stack or, on RISC-V, whichever was
/// in use before the first of this guard's.
///
/// # Safety
/// The caller runs on `current`'s stack, or has overflowed it.
#[inline(always)]
unsafe fn report_off_stack(current: &Current, handler: &Handler) -> ! {
    unsafe extern "C" fn moved(current: &Current, handler: &Handler) -> ! {
        // SAFETY: there is a current stack, which is alive.
        unsafe { report(current.stack.get().unwrap_unchecked(), *handler) }
    }
    // SAFETY: that stack is unused below its pointer, and the handler never returns.
    unsafe {
        // It clears CONTROL.SPSEL.
        #[cfg(target_arch = "arm")]
        asm!(
            "mrs r2, control; movs r3, #2; bics r2, r3; msr control, r2; isb; bl {moved}",
            moved = sym moved,
            in("r0") current,
            in("r1") handler,
            options(noreturn),
        );
        #[cfg(target_arch = "riscv32")]
        asm!(
            "mv sp, {top}; call {moved}",
            top = in(reg) current.outside.get(),
            moved = sym moved,
            in("a0") current,
            in("a1") handler,
            options(noreturn),
        );
    }
}

#[inline(always)]
fn stack_pointer() -> usize {
    let pointer;
    // SAFETY: it only reads a register.
    unsafe {
        #[cfg(target_arch = "arm")]
        asm!("mov {}, sp", out(reg) pointer, options(nomem, nostack, preserves_flags));
        #[cfg(target_arch = "riscv32")]
        asm!("mv {}, sp", out(reg) pointer, options(nomem, nostack));
    }
    pointer
}

/// The running stack. Each type of guard has one of these, in a static.
struct Current {
    stack: Cell<Option<Guarded>>,
    /// The stack pointer of the code that switched to a guarded stack from none.
    #[cfg(target_arch = "riscv32")]
    outside: Cell<usize>,
}

// SAFETY: the `new` of each such guard demands a single core, and a handler only reads these words.
unsafe impl Sync for Current {}

impl Current {
    const fn none() -> Self {
        Self {
            stack: Cell::new(None),
            #[cfg(target_arch = "riscv32")]
            outside: Cell::new(0),
        }
    }

    #[inline(always)]
    fn replace(&self, stack: Option<Guarded>) -> Option<Guarded> {
        #[cfg(target_arch = "riscv32")]
        if self.stack.get().is_none() {
            self.outside.set(stack_pointer());
        }
        self.stack.replace(stack)
    }

    fn contains(&self, address: usize) -> bool {
        // SAFETY: the current stack is alive.
        self.stack.get().is_some_and(|stack| unsafe {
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
    !currents.iter().any(|current| current.contains(stack_pointer()))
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
