//! 32-bit x86. The switch frame is `[ebp, resume address, esi]`, and the message travels in `eax`.
//!
//! There is no red zone, so nothing is read from below the stack pointer.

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
        ".cfi_signal_frame",
        // DW_CFA_def_cfa_expression: the caller's stack pointer is [ebp] + 12.
        ".cfi_escape 0x0f, 5, 0x75, 0, 0x06, 0x23, 12",
        ".cfi_offset esi, -4",
        ".cfi_offset eip, -8",
        ".cfi_offset ebp, -12",
        "pop ecx",
        "sub esp, 8",
        "push esi",
        "push eax",
        "call ecx",
        "xor eax, eax",
        "mov esp, [ebp]",
        ".cfi_def_cfa esp, 12",
        "pop ebp",
        ".cfi_def_cfa_offset 8",
        ".cfi_same_value ebp",
        "pop ecx",
        ".cfi_def_cfa_offset 4",
        ".cfi_register eip, ecx",
        "pop esi",
        ".cfi_def_cfa_offset 0",
        ".cfi_same_value esi",
        "jmp ecx",
        ".cfi_endproc",
    )
}

#[inline(always)]
pub(crate) unsafe fn switch(save: *mut *mut u8, to: *mut u8, message: *mut ()) -> *mut () {
    let reply;
    // SAFETY: `to` is a switch frame. Whoever continues this context restores esi, ebp and esp
    // from the frame pushed here; all other registers are declared clobbered.
    unsafe {
        asm!(
            "push %esi",
            // This pushes the current address. Processors know the idiom, so it does not unbalance
            // the return predictor.
            "call 3f",
            "3: addl $(2f - 3b), (%esp)",
            "push %ebp",
            "mov %esp, (%ecx)",
            "mov %edx, %esp",
            "pop %ebp",
            "pop %ecx",
            "pop %esi",
            "jmp *%ecx",
            "2:",
            in("ecx") save,
            in("edx") to,
            inlateout("eax") message => reply,
            lateout("ebx") _, lateout("edi") _,
            clobber_abi("C"),
            options(att_syntax),
        );
    }
    reply
}

/// An address in the caller's stack frame.
#[inline(always)]
pub fn stack_pointer() -> usize {
    let pointer;
    // SAFETY: only reads a register.
    unsafe { asm!("mov {}, esp", out(reg) pointer, options(nomem, nostack, preserves_flags)) };
    pointer
}

/// Does nothing: not every processor of this architecture can prefetch.
#[inline(always)]
pub fn prefetch(_address: usize) {}
