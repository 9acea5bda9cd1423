//! `setjmp`, which Rust cannot call, and where a `longjmp` would land.

#![allow(unsafe_code)]

use core::arch::naked_asm;
use core::ffi::{c_int, c_void};
use core::mem::MaybeUninit;

use super::real;

/// A pointer to a `jmp_buf`.
pub(crate) type Buffer = *mut usize;

/// Room for the `jmp_buf` of any target.
#[repr(C, align(16))]
struct Room([u8; 400]);

type SetJump = unsafe extern "C" fn(Buffer) -> c_int;
type Body = unsafe extern "C-unwind" fn(*mut c_void);

unsafe extern "C" {
    fn _setjmp(buffer: Buffer) -> c_int;
}

/// Calls `f` with a buffer. A jump to that makes this return.
#[inline(always)]
pub(crate) fn catch<F: FnMut(Buffer)>(f: F) {
    unsafe extern "C-unwind" fn body<F: FnMut(Buffer)>(data: *mut c_void) {
        // SAFETY: it is the pair below.
        let (f, buffer) = unsafe { &mut *data.cast::<(F, Buffer)>() };
        f(*buffer);
    }
    let mut room = MaybeUninit::<Room>::uninit();
    let mut data = (f, room.as_mut_ptr().cast());
    // SAFETY: the buffer has room, and `body` gets the type that it expects.
    unsafe { set_and_call(data.1, _setjmp, body::<F>, (&raw mut data).cast()) };
}

/// `siglongjmp`.
///
/// # Safety
/// As for that, and no Rust frame on the way has a destructor to run.
pub(crate) unsafe fn jump(buffer: Buffer, value: c_int) -> ! {
    // SAFETY: as the caller promises.
    unsafe { real!(siglongjmp(buffer: Buffer, value: c_int) -> ()) };
    unreachable!()
}

/// Calls `set(buffer)` and then, unless that has returned for the second time, `body(data)`.
#[unsafe(naked)]
unsafe extern "C-unwind" fn set_and_call(
    buffer: Buffer,
    set: SetJump,
    body: Body,
    data: *mut c_void,
) {
    cfg_select! {
        target_arch = "x86_64" => {
            naked_asm!(
                ".cfi_startproc",
                "sub rsp, 24; .cfi_def_cfa_offset 32",
                "mov [rsp], rdx; mov [rsp + 8], rcx",
                "call rsi; test eax, eax; jnz 2f",
                "mov rdi, [rsp + 8]; call [rsp]",
                "2: add rsp, 24; .cfi_def_cfa_offset 8",
                "ret; .cfi_endproc",
            )
        }
        target_arch = "x86" => {
            naked_asm!(
                ".cfi_startproc",
                "sub esp, 12; .cfi_def_cfa_offset 16",
                "mov eax, [esp + 16]; mov [esp], eax",
                "call [esp + 20]; test eax, eax; jnz 2f",
                "mov eax, [esp + 28]; mov [esp], eax; call [esp + 24]",
                "2: add esp, 12; .cfi_def_cfa_offset 4",
                "ret; .cfi_endproc",
            )
        }
        target_arch = "aarch64" => {
            naked_asm!(
                ".cfi_startproc",
                "stp x29, x30, [sp, -32]!; .cfi_def_cfa_offset 32",
                ".cfi_offset x29, -32; .cfi_offset x30, -24",
                "mov x29, sp; stp x2, x3, [sp, 16]",
                "blr x1; cbnz w0, 2f",
                "ldp x1, x0, [sp, 16]; blr x1",
                "2: ldp x29, x30, [sp], 32; .cfi_def_cfa_offset 0",
                ".cfi_restore x29; .cfi_restore x30",
                "ret; .cfi_endproc",
            )
        }
        target_arch = "arm" => {
            naked_asm!(
                ".fnstart",
                ".save {{r2, r3, r4, lr}}; push {{r2, r3, r4, lr}}",
                "blx r1; cmp r0, #0; bne 2f",
                "ldr r0, [sp, #4]; ldr r1, [sp]; blx r1",
                "2: pop {{r2, r3, r4, pc}}; .fnend",
            )
        }
        target_arch = "riscv64" => {
            naked_asm!(
                ".cfi_startproc",
                "addi sp, sp, -32; .cfi_def_cfa_offset 32",
                "sd ra, 24(sp); .cfi_offset ra, -8",
                "sd a2, 0(sp); sd a3, 8(sp)",
                "jalr a1; bnez a0, 2f",
                "ld a1, 0(sp); ld a0, 8(sp); jalr a1",
                "2: ld ra, 24(sp); addi sp, sp, 32; .cfi_def_cfa_offset 0",
                "ret; .cfi_endproc",
            )
        }
    }
}

/// The stack pointer that a jump to `buffer` would restore.
///
/// # Safety
/// `setjmp` has filled it.
#[inline(never)]
pub(crate) unsafe fn stack_pointer(buffer: Buffer) -> usize {
    // glibc stores it combined with a secret: by exclusive or, and on x86 then rotated.
    // SAFETY: as the caller promises. x86 keeps the secret in the thread's descriptor. Elsewhere
    // `setjmp` reveals it, in a call that returns once.
    unsafe {
        cfg_select! {
            target_arch = "x86_64" => {{
                let mut pointer = buffer.add(6).read().rotate_right(17);
                core::arch::asm!("xor {}, fs:[0x30]", inout(reg) pointer, options(nostack));
                pointer
            }}
            target_arch = "x86" => {{
                let mut pointer = buffer.add(4).read().rotate_right(9);
                core::arch::asm!("xor {}, gs:[0x18]", inout(reg) pointer, options(nostack));
                pointer
            }}
            _ => {{
                const INDEX: usize = if cfg!(target_arch = "arm") { 0 } else { 13 };
                let (mut room, here) = (MaybeUninit::<Room>::uninit(), cokern_asm::stack_pointer());
                let known: Buffer = room.as_mut_ptr().cast();
                _setjmp(known);
                buffer.add(INDEX).read() ^ known.add(INDEX).read() ^ here
            }}
        }
    }
}
