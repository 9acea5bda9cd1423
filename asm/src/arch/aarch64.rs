//! AArch64. The switch frame is `[x29, resume address, x19, spare]`; a fresh stack has its entry in
//! the spare word.
//!
//! Both targets of `br` begin with `bti j`, spelt `hint #36` so that it assembles everywhere.
//!
//! `x18` is not touched. Where the system reserves it, as Apple's do, `clobber_abi` leaves it out too.
//! `x29` always points to a frame record, which those systems require.

#![allow(unsafe_code)]

use core::arch::{asm, naked_asm};
use core::ops::Range;

use crate::Entry;

/// The alignment that the top of a stack needs.
pub const STACK_ALIGN: usize = 16;

pub(crate) const FRAME_BIAS: usize = 0;

#[cfg_attr(annotated, inline(never))]
#[cfg_attr(not(annotated), inline)]
pub(crate) unsafe fn first_frame(
    stack: Range<*mut u8>,
    link: *mut *mut u8,
    entry: Entry,
    data: *mut (),
) -> *mut u8 {
    // SAFETY: the caller vouches for the memory.
    unsafe { super::push(stack.end, [link.cast(), root as *mut (), data, entry as *mut ()]) }
}

#[unsafe(naked)]
pub(super) unsafe extern "C" fn root() {
    naked_asm!(
        ".cfi_startproc",
        signal_frame!(),
        // DW_CFA_def_cfa_expression: the caller's stack pointer is [x29] + 32.
        ".cfi_escape 0x0f, 5, 0x8d, 0, 0x06, 0x23, 32",
        ".cfi_offset x19, -16",
        ".cfi_offset x30, -24",
        ".cfi_offset x29, -32",
        "hint #36",
        "mov x1, x19",
        "blr x4",
        "mov x0, xzr",
        "ldr x2, [x29]",
        ".cfi_def_cfa x2, 32",
        "ldp x29, x3, [x2]",
        "ldr x19, [x2, #16]",
        "add sp, x2, #32",
        "br x3",
        ".cfi_endproc",
    )
}

#[inline(always)]
pub(crate) unsafe fn switch(save: *mut *mut u8, to: *mut u8, message: *mut ()) -> *mut () {
    let reply;
    // SAFETY: `to` is a switch frame. Whoever continues this context restores x19, x29 and sp
    // from the frame pushed here; all other registers are declared clobbered.
    unsafe {
        asm!(
            "adr x3, 2f",
            "stp x29, x3, [sp, #-32]!",
            "str x19, [sp, #16]",
            "mov x3, sp",
            "str x3, [x1]",
            "ldp x29, x3, [x2]",
            "ldp x19, x4, [x2, #16]",
            "add sp, x2, #32",
            "br x3",
            "2: hint #36",
            in("x1") save,
            in("x2") to,
            inlateout("x0") message => reply,
            lateout("x20") _, lateout("x21") _, lateout("x22") _, lateout("x23") _,
            lateout("x24") _, lateout("x25") _, lateout("x26") _, lateout("x27") _,
            lateout("x28") _,
            // This covers v8 to v15 too, since a callee keeps only their lower halves.
            clobber_abi("C"),
        );
    }
    reply
}

/// An address in the caller's stack frame.
#[inline(always)]
pub fn stack_pointer() -> usize {
    let pointer;
    // SAFETY: only reads a register.
    unsafe { asm!("mov {}, sp", out(reg) pointer, options(nomem, nostack, preserves_flags)) };
    pointer
}

/// Hints that the cache line at `address` is needed soon. Any address will do.
#[inline(always)]
pub fn prefetch(address: usize) {
    // SAFETY: a prefetch never faults.
    unsafe {
        asm!("prfm pldl1keep, [{}]", in(reg) address, options(nomem, nostack, preserves_flags))
    };
}
