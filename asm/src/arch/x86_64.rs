//! x86-64 with the System V ABI.
//!
//! The switch declares every register clobbered, so the compiler saves just those that are live.
//! Only `rbx` and `rbp`, which it reserves, are saved by hand. A stopped context is then one
//! pointer, to a *switch frame* on its own stack:
//!
//! ```text
//!   a stopped context            a fresh stack                 its parent
//! | ...            |           +----------------+ top        | ...            |
//! | rbx            |           | entry          |            | rbx            |
//! | resume address |           | rbx: data      |            | resume address |
//! | rbp            | <- sp     | `root`         |       +--> | rbp            |
//!                              | rbp: link      | <- sp |
//!                                   |                   |
//!                                   +--> [ parent's sp, address in `root` ]
//! ```
//!
//! The *link* is the address at which the parent's context is saved. `root` keeps it in `rbp`, and
//! its unwind table follows the link to the parent's switch frame. The link and a switch frame also
//! both have the shape of a frame-pointer record. So backtraces of either kind continue in whoever
//! resumed the stack last, at no cost to a switch.
//!
//! The switch ends in `jmp`. A `call` or `ret` would unbalance the processor's return predictor and
//! cost a misprediction each time.
//!
//! Inline assembly cannot name APX's `r16` to `r31`. A call does clobber them, so where the compiler
//! uses them, the switch is a function that is never inlined.

#![allow(unsafe_code)]

use core::arch::{asm, naked_asm};
use core::ops::Range;

pub use super::x86_64_hints::{prefetch, stack_pointer};
use crate::Entry;

/// The alignment that the top of a stack needs.
pub const STACK_ALIGN: usize = 16;

/// How far into its switch frame a saved context points.
pub(crate) const FRAME_BIAS: usize = 0;

/// Writes the switch frame that starts `entry` on `stack`, and returns the saved context.
///
/// # Safety
/// `stack` is writable, and its end is aligned to [`STACK_ALIGN`].
// Not inlined for sanitizers: if this module emits no ordinary function, such a build gives `root`
// no unwind table.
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

/// The bottom frame of every stack: calls the entry, then passes null to the parent.
#[unsafe(naked)]
pub(super) unsafe extern "C" fn root() {
    naked_asm!(
        ".cfi_startproc",
        // Without this, gdb reports a corrupt stack when the parent's stack is at a lower address.
        ".cfi_signal_frame",
        // DW_CFA_def_cfa_expression: the caller's stack pointer is [rbp] + 24.
        ".cfi_escape 0x0f, 5, 0x76, 0, 0x06, 0x23, 24",
        ".cfi_offset rbx, -8",
        ".cfi_offset rip, -16",
        ".cfi_offset rbp, -24",
        "pop rax",
        "mov rsi, rbx",
        "call rax",
        "xor edi, edi",
        "mov rdx, [rbp]",
        ".cfi_def_cfa rdx, 24",
        "mov rbp, [rdx]",
        "mov rbx, [rdx + 16]",
        "mov rax, [rdx + 8]",
        "lea rsp, [rdx + 24]",
        "jmp rax",
        ".cfi_endproc",
    )
}

/// The switch, with `$r15` as the operand for that register.
macro_rules! switch {
    ($save:expr, $to:expr, $message:expr, $($r15:tt)+) => {{
        let reply;
        asm!(
            "lea rax, [rip + 2f]",
            "push rbx",
            "push rax",
            "push rbp",
            "mov [rsi], rsp",
            // Plain loads measure a third faster than pops, each of which waits for the last one's
            // rsp.
            "mov rbp, [rdx]",
            "mov rbx, [rdx + 16]",
            // Load this before rsp moves above it: without a red zone, an interrupt could overwrite
            // it.
            "mov rax, [rdx + 8]",
            "lea rsp, [rdx + 24]",
            "jmp rax",
            "2:",
            in("rsi") $save,
            in("rdx") $to,
            inlateout("rdi") $message => reply,
            lateout("r12") _, lateout("r13") _, lateout("r14") _, $($r15)+,
            clobber_abi("sysv64"),
        );
        reply
    }};
}

/// Stores the running context in `save`, and continues at the switch frame `to`.
///
/// # Safety
/// As for [`crate::switch`].
#[cfg_attr(apx, inline(never))]
#[cfg_attr(not(apx), inline(always))]
pub(crate) unsafe fn switch(save: *mut *mut u8, to: *mut u8, message: *mut ()) -> *mut () {
    // SAFETY: `to` is a switch frame. Whoever continues this context restores rbx, rbp and rsp
    // from the frame pushed here; all other registers are declared clobbered.
    unsafe { switch!(save, to, message, lateout("r15") _) }
}

/// [`switch()`], with `shared` staying in r15.
///
/// # Safety
/// As for [`crate::switch_sharing`].
#[cfg(not(annotated))]
#[cfg_attr(apx, inline(never))]
#[cfg_attr(not(apx), inline(always))]
pub(crate) unsafe fn switch_sharing(
    save: *mut *mut u8,
    to: *mut u8,
    message: *mut (),
    shared: *const (),
) -> *mut () {
    // SAFETY: as in `switch`. The context that continues this one has the same value in r15. That
    // holds for `root` too, since r15 is callee-saved and so survives the entry.
    unsafe { switch!(save, to, message, in("r15") shared) }
}
