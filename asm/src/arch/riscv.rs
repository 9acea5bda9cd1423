//! RISC-V, 32 and 64 bits. The switch frame is `[s0, resume address, s1, spare]`.
//!
//! On RISC-V a frame pointer points just past its two-word record, not at it. So a saved context
//! points at the middle of its switch frame, and `root` keeps in `s0` the address just past the
//! link.

#![allow(unsafe_code)]

use core::arch::{asm, naked_asm};
use core::ops::Range;

use crate::Entry;

/// The alignment that the top of a stack needs.
pub const STACK_ALIGN: usize = 16;

pub(crate) const FRAME_BIAS: usize = 2 * WORD;

const WORD: usize = size_of::<usize>();

/// The instruction that loads (`"l"`) or stores (`"s"`) a register.
#[cfg(target_arch = "riscv32")]
macro_rules! word {
    ($access:literal, $operands:literal) => {
        concat!($access, "w ", $operands)
    };
}
#[cfg(target_arch = "riscv64")]
macro_rules! word {
    ($access:literal, $operands:literal) => {
        concat!($access, "d ", $operands)
    };
}

#[cfg_attr(annotated, inline(never))]
#[cfg_attr(not(annotated), inline)]
pub(crate) unsafe fn first_frame(
    stack: Range<*mut u8>,
    link: *mut *mut u8,
    entry: Entry,
    data: *mut (),
) -> *mut u8 {
    let link = link.wrapping_byte_add(FRAME_BIAS).cast();
    // SAFETY: the caller vouches for the memory.
    unsafe {
        let top = super::push(stack.end, [entry; 4]);
        super::push(top, [link, root as *mut (), data, data]).add(FRAME_BIAS)
    }
}

#[unsafe(naked)]
pub(super) unsafe extern "C" fn root() {
    naked_asm!(
        ".cfi_startproc",
        ".cfi_signal_frame",
        // DW_CFA_def_cfa_expression: the caller's stack pointer is [s0 - 2 words] + 2 words.
        ".cfi_escape 0x0f, 5, 0x78, 0x80 - 2 * {w}, 0x06, 0x23, 2 * {w}",
        ".cfi_offset s1, -2 * {w}",
        ".cfi_offset ra, -3 * {w}",
        ".cfi_offset s0, -4 * {w}",
        word!("l", "t1, 0(sp)"),
        "addi sp, sp, 4 * {w}",
        "mv a1, s1",
        "jalr t1",
        "li a0, 0",
        word!("l", "a2, -2 * {w}(s0)"),
        ".cfi_def_cfa a2, 2 * {w}",
        word!("l", "s0, -2 * {w}(a2)"),
        word!("l", "t2, -{w}(a2)"),
        word!("l", "s1, 0(a2)"),
        "addi sp, a2, 2 * {w}",
        "jr t2",
        ".cfi_endproc",
        w = const WORD,
    )
}

#[inline(always)]
pub(crate) unsafe fn switch(save: *mut *mut u8, to: *mut u8, message: *mut ()) -> *mut () {
    let reply;
    // SAFETY: `to` is a switch frame. Whoever continues this context restores s0, s1 and sp from
    // the frame pushed here; all other registers are declared clobbered.
    unsafe {
        asm!(
            "lla t2, 2f",
            "addi sp, sp, -4 * {w}",
            word!("s", "s0, 0(sp)"),
            word!("s", "t2, {w}(sp)"),
            word!("s", "s1, 2 * {w}(sp)"),
            "addi t2, sp, 2 * {w}",
            word!("s", "t2, 0(a1)"),
            word!("l", "s0, -2 * {w}(a2)"),
            word!("l", "t2, -{w}(a2)"),
            word!("l", "s1, 0(a2)"),
            "addi sp, a2, 2 * {w}",
            // Jump through t2: the branch predictor does not take that for a return, and
            // control-flow integrity needs no landing pad for it.
            "jr t2",
            "2:",
            w = const WORD,
            in("a1") save,
            in("a2") to,
            inlateout("a0") message => reply,
            lateout("s2") _, lateout("s3") _, lateout("s4") _, lateout("s5") _, lateout("s6") _,
            lateout("s7") _, lateout("s8") _, lateout("s9") _, lateout("s10") _, lateout("s11") _,
            lateout("fs0") _, lateout("fs1") _, lateout("fs2") _, lateout("fs3") _,
            lateout("fs4") _, lateout("fs5") _, lateout("fs6") _, lateout("fs7") _,
            lateout("fs8") _, lateout("fs9") _, lateout("fs10") _, lateout("fs11") _,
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
    unsafe { asm!("mv {}, sp", out(reg) pointer, options(nomem, nostack, preserves_flags)) };
    pointer
}

/// Does nothing: not every processor of this architecture can prefetch.
#[inline(always)]
pub fn prefetch(_address: usize) {}
