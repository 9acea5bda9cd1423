//! The entry points that Linux calls.
//!
//! Each calls [`prepare`], adds the distance that it returns to the stack pointer and to the two
//! pointers into the signal's frame, and jumps to [`deliver`]. That returns straight to Linux.

#![allow(unsafe_code)]

use core::ffi::c_int;

use libc::{siginfo_t, ucontext_t};

use super::handler::{Handler, LAYERS, deliver, prepare};

/// One for each layer. It is a static because a function may have several addresses.
pub(super) static ENTRIES: [Handler; LAYERS] =
    [entry::<0>, entry::<1>, entry::<2>, entry::<3>, entry::<4>, entry::<5>];

#[allow(unused_macros)]
macro_rules! entry {
    ($($line:literal,)*) => {
        #[unsafe(naked)]
        unsafe extern "C-unwind" fn entry<const LAYER: usize>(
            _: c_int,
            _: *mut siginfo_t,
            _: *mut ucontext_t,
        ) {
            core::arch::naked_asm!(
                $($line,)*
                prepare = sym prepare::<LAYER>,
                deliver = sym deliver::<LAYER>,
            )
        }
    };
}

core::cfg_select! {
    target_arch = "x86_64" => {
        entry!(
            ".cfi_startproc",
            "endbr64",
            "sub rsp, 24",
            ".cfi_adjust_cfa_offset 24",
            "mov [rsp], rdi",
            "mov [rsp + 8], rsi",
            "mov [rsp + 16], rdx",
            "mov rdi, rsi",
            "mov rsi, rdx",
            "lea rdx, [rsp + 24]",
            "call {prepare}",
            "mov rdi, [rsp]",
            "mov rsi, [rsp + 8]",
            "mov rdx, [rsp + 16]",
            "add rsi, rax",
            "add rdx, rax",
            "lea rsp, [rsp + rax + 24]",
            ".cfi_adjust_cfa_offset -24",
            "jmp {deliver}",
            ".cfi_endproc",
        );
    }
    target_arch = "x86" => {
        entry!(
            ".cfi_startproc",
            "mov eax, esp",
            "push eax",
            ".cfi_adjust_cfa_offset 4",
            "push dword ptr [eax + 12]",
            ".cfi_adjust_cfa_offset 4",
            "push dword ptr [eax + 8]",
            ".cfi_adjust_cfa_offset 4",
            "call {prepare}",
            "lea esp, [esp + eax + 12]",
            ".cfi_adjust_cfa_offset -12",
            "add [esp + 8], eax",
            "add [esp + 12], eax",
            "jmp {deliver}",
            ".cfi_endproc",
        );
    }
    target_arch = "aarch64" => {
        entry!(
            ".cfi_startproc",
            // `bti c`, in a form that every assembler takes.
            "hint #34",
            "stp x0, x1, [sp, #-32]!",
            ".cfi_adjust_cfa_offset 32",
            "stp x2, x30, [sp, #16]",
            ".cfi_offset x30, -8",
            "mov x0, x1",
            "mov x1, x2",
            "add x2, sp, #32",
            "bl {prepare}",
            "mov x9, x0",
            "ldp x2, x30, [sp, #16]",
            ".cfi_restore x30",
            "ldp x0, x1, [sp], #32",
            ".cfi_adjust_cfa_offset -32",
            "add x1, x1, x9",
            "add x2, x2, x9",
            // The frame pointer points into the signal's frame too.
            "add x29, x29, x9",
            "add sp, sp, x9",
            "b {deliver}",
            ".cfi_endproc",
        );
    }
    target_arch = "arm" => {
        entry!(
            "push {{r0, r1, r2, lr}}",
            "mov r0, r1",
            "mov r1, r2",
            "add r2, sp, #16",
            "bl {prepare}",
            "mov r3, r0",
            "pop {{r0, r1, r2, lr}}",
            "add r1, r1, r3",
            "add r2, r2, r3",
            "add sp, sp, r3",
            "b {deliver}",
        );
    }
    target_arch = "riscv64" => {
        entry!(
            ".cfi_startproc",
            "addi sp, sp, -32",
            ".cfi_adjust_cfa_offset 32",
            "sd a0, 0(sp)",
            "sd a1, 8(sp)",
            "sd a2, 16(sp)",
            "sd ra, 24(sp)",
            ".cfi_offset ra, -8",
            "mv a0, a1",
            "mv a1, a2",
            "addi a2, sp, 32",
            "call {prepare}",
            "mv t0, a0",
            "ld a0, 0(sp)",
            "ld a1, 8(sp)",
            "ld a2, 16(sp)",
            "ld ra, 24(sp)",
            ".cfi_restore ra",
            "addi sp, sp, 32",
            ".cfi_adjust_cfa_offset -32",
            "add a1, a1, t0",
            "add a2, a2, t0",
            "add sp, sp, t0",
            "tail {deliver}",
            ".cfi_endproc",
        );
    }
    _ => {
        /// The layout of a frame is unknown, so the program's handler stays on the signal stack.
        unsafe extern "C-unwind" fn entry<const LAYER: usize>(
            signal: c_int,
            info: *mut siginfo_t,
            context: *mut ucontext_t,
        ) {
            // SAFETY: these are the arguments of a signal.
            unsafe {
                prepare::<LAYER>(info, context, 0);
                deliver::<LAYER>(signal, info, context);
            }
        }
    }
}
