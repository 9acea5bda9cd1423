//! The instructions of x86-64 that do not depend on the system.

#![allow(unsafe_code)]

use core::arch::asm;

/// An address in the caller's stack frame.
#[inline(always)]
pub fn stack_pointer() -> usize {
    let pointer;
    // SAFETY: only reads a register.
    unsafe { asm!("mov {}, rsp", out(reg) pointer, options(nomem, nostack, preserves_flags)) };
    pointer
}

/// Hints that the cache line at `address` is needed soon. Any address will do.
#[inline(always)]
pub fn prefetch(address: usize) {
    // SAFETY: a prefetch never faults.
    unsafe { asm!("prefetcht0 [{}]", in(reg) address, options(nomem, nostack, preserves_flags)) };
}
