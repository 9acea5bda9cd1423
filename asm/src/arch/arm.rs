//! 32-bit Arm with an operating system, in either instruction set. The switch frame is
//! `[r11, resume address, r6, r7]`: the frame pointer is `r11` in Arm code and `r7` in Thumb code.
//!
//! The switch is a call, because `bl` records in the return address whether to resume in Arm or
//! Thumb code. Programs unwind by the tables of Arm's exception-handling ABI and debuggers by
//! DWARF, so `root` has both.
//!
//! With the soft-float ABI the compiler may not know of `d8` to `d15`, though C built with
//! `-mfloat-abi=softfp` uses them. On Linux the switch then saves them itself, if the processor has them.

#![allow(unsafe_code)]

use core::arch::{asm, naked_asm};
use core::ops::Range;

use crate::Entry;

/// The alignment that the top of a stack needs.
pub const STACK_ALIGN: usize = 8;

pub(crate) const FRAME_BIAS: usize = 0;

#[inline]
pub(crate) unsafe fn first_frame(
    stack: Range<*mut u8>,
    link: *mut *mut u8,
    entry: Entry,
    data: *mut (),
) -> *mut u8 {
    let link = link.cast();
    // SAFETY: the caller vouches for the memory.
    unsafe { super::push(stack.end, [link, root as *mut (), data, link, entry as *mut ()]) }
}

#[unsafe(naked)]
pub(super) unsafe extern "C" fn root() {
    naked_asm!(
        ".fnstart",
        // vsp = r11; pop {sp}; pop {r11, pc}; pop {r6, r7}.
        ".unwind_raw 0, 0x9b, 0x82, 0x00, 0x88, 0x80, 0x80, 0x0c",
        ".cfi_startproc",
        ".cfi_signal_frame",
        // DW_CFA_def_cfa_expression: the caller's stack pointer is [r11] + 16.
        ".cfi_escape 0x0f, 5, 0x7b, 0, 0x06, 0x23, 16",
        ".cfi_offset r7, -4",
        ".cfi_offset r6, -8",
        ".cfi_offset lr, -12",
        ".cfi_offset r11, -16",
        "pop {{r2}}",
        "mov r1, r6",
        "blx r2",
        "mov r0, #0",
        "ldr r2, [r11]",
        // The context saved by this call is never continued.
        "push {{r0, r1}}",
        "mov r1, sp",
        "bl {swap}",
        ".cfi_endproc",
        ".fnend",
        swap = sym swap,
    )
}

/// Stores the running context at `r1`, and continues at the switch frame `r2`.
#[unsafe(naked)]
unsafe extern "C" fn swap() {
    naked_asm!(
        ".fnstart",
        ".cantunwind",
        "push {{r6, r7}}",
        "push {{r11, lr}}",
        "mov r3, sp",
        "str r3, [r1]",
        "mov sp, r2",
        "pop {{r11, lr}}",
        "pop {{r6, r7}}",
        "bx lr",
        ".fnend",
    )
}

/// [`swap`], which also keeps `d8` to `d15` if `r3` is not zero.
#[cfg(asks_for_float)]
#[unsafe(naked)]
unsafe extern "C" fn swap_keeping_float() {
    naked_asm!(
        ".fnstart",
        "cmp r3, #0",
        "beq {swap}",
        ".fpu vfpv2",
        ".save {{r11, lr}}",
        "push {{r11, lr}}",
        ".vsave {{d8-d15}}",
        "vpush {{d8-d15}}",
        "bl {swap}",
        "vpop {{d8-d15}}",
        "pop {{r11, lr}}",
        "bx lr",
        ".fnend",
        swap = sym swap,
    )
}

/// Not zero if there are floating-point registers, and they may be used.
#[cfg(asks_for_float)]
#[inline]
fn float_registers() -> usize {
    use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};
    unsafe extern "C" {
        safe fn getauxval(kind: usize) -> usize;
    }
    const AT_HWCAP: usize = 16;
    const HWCAP_VFP: usize = 1 << 6;
    /// Zero until it has been read.
    static CAPABILITIES: AtomicUsize = AtomicUsize::new(0);
    if CAPABILITIES.load(Relaxed) == 0 {
        CAPABILITIES.store(getauxval(AT_HWCAP) | 1, Relaxed);
    }
    CAPABILITIES.load(Relaxed) & HWCAP_VFP
}

// With the soft-float ABI the compiler refuses floating-point clobbers, even those of `clobber_abi`.
// If it does use those registers, it takes a call to clobber the ones that the switch does not keep.
#[cfg_attr(asks_for_float, inline(never))]
#[cfg_attr(not(asks_for_float), inline(always))]
pub(crate) unsafe fn switch(save: *mut *mut u8, to: *mut u8, message: *mut ()) -> *mut () {
    /// The call, with its operands that depend on the floating-point ABI.
    macro_rules! call {
        ($swap:path, $($float:tt)*) => {{
            let reply;
            asm!(
                "bl {swap}",
                swap = sym $swap,
                inlateout("r1") save => _,
                inlateout("r2") to => _,
                inlateout("r0") message => reply,
                lateout("r4") _, lateout("r5") _, lateout("r8") _, lateout("r9") _, lateout("r10") _,
                $($float)*
            );
            reply
        }};
    }
    // SAFETY: `to` is a switch frame. Whoever continues this context restores r6, r7, r11 and sp
    // from the frame that `swap` pushes; all other registers are saved or declared clobbered.
    unsafe {
        #[cfg(asks_for_float)]
        return call!(
            swap_keeping_float,
            inlateout("r3") float_registers() => _, lateout("r12") _, lateout("lr") _,
        );
        #[cfg(not(asks_for_float))]
        call!(
            swap,
            lateout("d8") _, lateout("d9") _, lateout("d10") _, lateout("d11") _,
            lateout("d12") _, lateout("d13") _, lateout("d14") _, lateout("d15") _,
            clobber_abi("C"),
        )
    }
}

/// An address in the caller's stack frame.
#[inline(always)]
pub fn stack_pointer() -> usize {
    let pointer;
    // SAFETY: only reads a register.
    unsafe { asm!("mov {}, sp", out(reg) pointer, options(nomem, nostack, preserves_flags)) };
    pointer
}

/// Does nothing: not every processor of this architecture can prefetch.
#[inline(always)]
pub fn prefetch(_address: usize) {}
