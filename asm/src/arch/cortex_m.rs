//! Cortex-M, in instructions that v6-M has. The switch frame is `[r7, resume address, r6, limit]`.
//!
//! Prepared stacks use the process stack pointer. The main stack pointer stays at the switch frame
//! of the context that left the main stack. Interrupt handlers run below that, so a prepared stack
//! needs room for just one exception frame. The processor does not align the main stack for those
//! handlers, so the switch frame has four words, to keep it 8-byte aligned, even where the last only
//! repeats `r7`.
//!
//! On v8-M that word holds `PSPLIM`, the limit of the process stack. No instruction sets the limit
//! and the stack pointer together, and an interrupt between the two would be checked against the
//! wrong limit. So the switch moves to the main stack while it sets both.
//!
//! The switch is a call, to save flash. With the hard-float ABI, the compiler saves `d8` to `d15`
//! because they are declared clobbered. With the soft-float one it may not know of them, though C
//! built with `-mfloat-abi=softfp` uses them, so the switch asks the processor.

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
    // `PSPLIM` ignores its three lowest bits, so adding 7 rounds the limit up.
    let last = if cfg!(stack_limit) { stack.start.wrapping_add(7).cast() } else { link.cast() };
    // SAFETY: the caller vouches for the memory.
    unsafe { super::push(stack.end, [link.cast(), root as *mut (), data, last, entry as *mut ()]) }
}

#[unsafe(naked)]
pub(super) unsafe extern "C" fn root() {
    naked_asm!(
        ".cfi_sections .debug_frame",
        ".cfi_startproc",
        ".cfi_signal_frame",
        // DW_CFA_def_cfa_expression: the caller's stack pointer is [r7] + 16.
        ".cfi_escape 0x0f, 5, 0x77, 0, 0x06, 0x23, 16",
        ".cfi_offset r6, -8",
        ".cfi_offset lr, -12",
        ".cfi_offset r7, -16",
        "pop {{r2}}",
        "mov r1, r6",
        "blx r2",
        "movs r0, #0",
        "ldr r2, [r7]",
        // The context saved by this call is never continued.
        "push {{r0, r1}}",
        "mov r1, sp",
        "bl {swap}",
        ".cfi_endproc",
        swap = sym swap,
    )
}

/// Stores the running context at `r1`, and continues at the switch frame `r2`.
#[cfg(not(stack_limit))]
#[unsafe(naked)]
unsafe extern "C" fn swap() {
    naked_asm!(
        "push {{r6, r7}}",
        "push {{r7, lr}}",
        "mov r6, sp",
        "str r6, [r1]",
        "mrs r3, msp",
        "cmp r3, r2",
        "beq 2f",
        "cmp r3, r6",
        "bne 3f",
        "msr psp, r2",
        // The main stack is being entered or left: flip CONTROL.SPSEL.
        "2: mrs r3, control",
        "movs r6, #2",
        "eors r3, r6",
        "msr control, r3",
        "isb",
        "3: mov sp, r2",
        "pop {{r2, r3, r6, r7}}",
        "bx r3",
    )
}

/// The same, for v8-M.
#[cfg(stack_limit)]
#[unsafe(naked)]
unsafe extern "C" fn swap() {
    naked_asm!(
        "mrs r3, psplim",
        "push {{r3}}",
        "push {{r6}}",
        "push {{r7, lr}}",
        "mov r6, sp",
        "str r6, [r1]",
        // Onto the main stack: clear CONTROL.SPSEL.
        "mrs r1, control",
        "movs r6, #2",
        "bics r1, r6",
        "msr control, r1",
        "isb",
        "ldr r3, [r2, #12]",
        "msr psplim, r3",
        "mov r3, sp",
        "cmp r3, r2",
        "beq 2f",
        "msr psp, r2",
        "orrs r1, r6",
        "msr control, r1",
        "isb",
        "2: pop {{r2, r3, r6, r7}}",
        "mov r7, r2",
        "bx r3",
    )
}

/// [`swap`] between two prepared stacks, where the choice of stack pointer stays as it is.
#[cfg(sibling_switch)]
#[unsafe(naked)]
unsafe extern "C" fn swap_siblings() {
    naked_asm!(
        "push {{r6, r7}}",
        "push {{r7, lr}}",
        "str sp, [r1]",
        "mov sp, r2",
        "pop {{r2, r3, r6, r7}}",
        "bx r3",
    )
}

/// [`swap`], which also keeps `d8` to `d15` if a floating-point unit is turned on.
#[cfg(all(mainline, not(target_abi = "eabihf")))]
#[unsafe(naked)]
unsafe extern "C" fn swap_keeping_float() {
    naked_asm!(
        ".cfi_sections .debug_frame",
        ".cfi_startproc",
        // CPACR. Bit 20 allows access to the unit, and reads as zero without one.
        "movw r3, #0xed88",
        "movt r3, #0xe000",
        "ldr r3, [r3]",
        "lsls r3, r3, #11",
        "it pl",
        "bpl.w {swap}",
        "push {{r7, lr}}",
        ".cfi_def_cfa_offset 8",
        ".cfi_offset lr, -4",
        // `vpush {d8-d15}` and `vpop {d8-d15}`, which the assembler refuses for this target.
        ".inst.w 0xed2d8b10",
        ".cfi_def_cfa_offset 72",
        "bl {swap}",
        ".inst.w 0xecbd8b10",
        ".cfi_def_cfa_offset 8",
        "pop {{r7, pc}}",
        ".cfi_endproc",
        swap = sym swap,
    )
}

/// Calls `$swap`, with `$r0` as the operand for that register.
macro_rules! call {
    ($swap:path, $save:expr, $to:expr, $($r0:tt)+) => {
        asm!(
            "bl {swap}",
            swap = sym $swap,
            inlateout("r1") $save => _,
            inlateout("r2") $to => _,
            $($r0)+,
            // Spelt out, because `clobber_abi` draws a warning for registers that Cortex-M lacks.
            lateout("r3") _, lateout("r4") _, lateout("r5") _, lateout("r8") _, lateout("r9") _,
            lateout("r10") _, lateout("r11") _, lateout("r12") _, lateout("lr") _,
            lateout("d0") _, lateout("d1") _, lateout("d2") _, lateout("d3") _,
            lateout("d4") _, lateout("d5") _, lateout("d6") _, lateout("d7") _,
            lateout("d8") _, lateout("d9") _, lateout("d10") _, lateout("d11") _,
            lateout("d12") _, lateout("d13") _, lateout("d14") _, lateout("d15") _,
        )
    };
}

#[inline(always)]
pub(crate) unsafe fn switch(save: *mut *mut u8, to: *mut u8, message: *mut ()) -> *mut () {
    #[cfg(all(mainline, not(target_abi = "eabihf")))]
    use swap_keeping_float as swap;
    let reply;
    // SAFETY: `to` is a switch frame. Whoever continues this context restores r6, r7 and sp from
    // the frame that `swap` pushes; all other registers are declared clobbered.
    unsafe { call!(swap, save, to, inlateout("r0") message => reply) };
    reply
}

#[cfg(sibling_switch)]
#[inline(always)]
pub(crate) unsafe fn switch_siblings(save: *mut *mut u8, to: *mut u8) {
    // SAFETY: as in `switch`, whose frame this shares. Both stacks use the process stack pointer.
    unsafe { call!(swap_siblings, save, to, lateout("r0") _) }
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
