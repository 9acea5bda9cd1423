//! Fills every callee-saved register, calls a function, and checks them. The firmware suite shares it.

use core::arch::naked_asm;

/// Nonzero if `f` changed a callee-saved register. Each holds its own value, counted from `seed`.
pub(crate) fn changed_by(seed: usize, f: &dyn Fn()) -> usize {
    extern "C" fn call(f: *const ()) {
        // SAFETY: this is the reference passed below.
        unsafe { (*f.cast::<&dyn Fn()>())() }
    }
    // SAFETY: the probe follows the C calling convention.
    unsafe { probe((&raw const f).cast(), call, seed) }
}

/// The probe's verdict on a function that breaks the calling convention.
pub(crate) fn changed_by_vandal(seed: usize) -> usize {
    #[unsafe(naked)]
    extern "C" fn vandal(_: *const ()) {
        #[cfg(windows)]
        naked_asm!("movq xmm15, xmm15", "ret");
        #[cfg(all(any(target_arch = "x86_64", target_arch = "x86"), not(windows)))]
        naked_asm!("inc ebx", "ret");
        #[cfg(target_arch = "aarch64")]
        naked_asm!("fmov d15, xzr", "ret");
        #[cfg(target_arch = "arm")]
        naked_asm!("mov r10, r0", "bx lr");
        #[cfg(any(target_arch = "riscv32", target_arch = "riscv64"))]
        naked_asm!("li s11, 0", "ret");
    }
    // SAFETY: the probe restores what the vandal changes.
    unsafe { probe(core::ptr::null(), vandal, seed) }
}

#[unsafe(naked)]
unsafe extern "C" fn probe(data: *const (), f: extern "C" fn(*const ()), seed: usize) -> usize {
    #[cfg(all(target_arch = "x86_64", windows))]
    naked_asm!(
        "mov r9, rdx",
        r".irp r, rbx, rbp, rsi, rdi, r12, r13, r14, r15; push \r; inc r8; mov \r, r8; .endr",
        ".irp n, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15",
        r"sub rsp, 16; movups [rsp], xmm\n; inc r8; movq xmm\n, r8; punpcklqdq xmm\n, xmm\n",
        ".endr",
        "push r8; sub rsp, 32; call r9; add rsp, 32; pop r8; xor eax, eax",
        ".irp n, 15, 14, 13, 12, 11, 10, 9, 8, 7, 6",
        r".rept 2; movq rcx, xmm\n; xor rcx, r8; or rax, rcx; psrldq xmm\n, 8; .endr",
        r"dec r8; movups xmm\n, [rsp]; add rsp, 16",
        ".endr",
        ".irp r, r15, r14, r13, r12, rdi, rsi, rbp, rbx",
        r"xor \r, r8; or rax, \r; dec r8; pop \r",
        ".endr",
        "ret",
    );
    #[cfg(all(target_arch = "x86_64", not(windows)))]
    naked_asm!(
        r".irp r, rbx, rbp, r12, r13, r14, r15; push \r; inc rdx; mov \r, rdx; .endr",
        "push rdx; call rsi; pop rdx; xor eax, eax",
        r".irp r, r15, r14, r13, r12, rbp, rbx; xor \r, rdx; or rax, \r; dec rdx; pop \r; .endr",
        "ret",
    );
    #[cfg(target_arch = "x86")]
    naked_asm!(
        "mov eax, [esp + 4]; mov ecx, [esp + 8]; mov edx, [esp + 12]",
        r".irp r, ebx, ebp, esi, edi; push \r; inc edx; mov \r, edx; .endr",
        "push edx; push edx; push eax; call ecx; add esp, 8; pop edx; xor eax, eax",
        r".irp r, edi, esi, ebp, ebx; xor \r, edx; or eax, \r; dec edx; pop \r; .endr",
        "ret",
    );
    // To Apple's assembler a semicolon starts a comment.
    #[cfg(target_arch = "aarch64")]
    naked_asm!(
        ".irp n, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29",
        r"str x\n, [sp, #-16]!",
        r"add x\n, x2, #\n",
        ".endr",
        ".irp n, 8, 9, 10, 11, 12, 13, 14, 15",
        r"str d\n, [sp, #-16]!",
        r"add x3, x2, #\n",
        r"fmov d\n, x3",
        ".endr",
        "stp x2, x30, [sp, #-16]!",
        "blr x1",
        "ldp x2, x30, [sp], #16",
        "mov x0, xzr",
        ".irp n, 15, 14, 13, 12, 11, 10, 9, 8",
        r"fmov x3, d\n",
        r"sub x3, x3, #\n",
        "eor x3, x3, x2",
        "orr x0, x0, x3",
        r"ldr d\n, [sp], #16",
        ".endr",
        ".irp n, 29, 28, 27, 26, 25, 24, 23, 22, 21, 20, 19",
        r"sub x3, x\n, #\n",
        "eor x3, x3, x2",
        "orr x0, x0, x3",
        r"ldr x\n, [sp], #16",
        ".endr",
        "ret",
    );
    #[cfg(target_arch = "arm")]
    naked_asm!(
        ".irp r, r4, r5, r6, r7, r8, r9, r10, r11",
        r"mov r3, \r; push {{r3}}; adds r2, #1; mov \r, r2",
        ".endr",
        ".if {float}; .fpu vfpv3-d16; vpush {{d8-d15}}",
        ".irp n, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31",
        r"adds r2, #1; vmov s\n, r2",
        ".endr; .endif",
        "push {{r2, lr}}; blx r1; pop {{r2, r3}}; mov lr, r3; movs r0, #0",
        ".if {float}",
        ".irp n, 31, 30, 29, 28, 27, 26, 25, 24, 23, 22, 21, 20, 19, 18, 17, 16",
        r"vmov r3, s\n; eors r3, r2; orrs r0, r3; subs r2, #1",
        ".endr; vpop {{d8-d15}}; .endif",
        ".irp r, r11, r10, r9, r8, r7, r6, r5, r4",
        r"mov r3, \r; eors r3, r2; orrs r0, r3; subs r2, #1; pop {{r3}}; mov \r, r3",
        ".endr",
        "bx lr",
        float = const cfg!(any(target_abi = "eabihf", has_fpu)) as u8,
    );
    #[cfg(target_arch = "riscv32")]
    naked_asm!(
        "addi sp, sp, -64; sw ra, 48(sp); sw a2, 52(sp)",
        r".irp n, 0,1,2,3,4,5,6,7,8,9,10,11; sw s\n, 4 * \n(sp); addi s\n, a2, \n; .endr",
        "jalr a1; lw ra, 48(sp); lw a2, 52(sp); li a0, 0",
        ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11",
        r"addi t0, a2, \n; xor t0, t0, s\n; or a0, a0, t0; lw s\n, 4 * \n(sp)",
        ".endr",
        "addi sp, sp, 64; ret",
    );
    #[cfg(target_arch = "riscv64")]
    naked_asm!(
        ".option push; .option arch, +d",
        "addi sp, sp, -208; sd ra, 192(sp); sd a2, 200(sp)",
        ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11",
        r"sd s\n, 16 * \n(sp); fsd fs\n, 16 * \n + 8(sp); addi s\n, a2, \n; fmv.d.x fs\n, s\n",
        ".endr",
        "jalr a1; ld ra, 192(sp); ld a2, 200(sp); li a0, 0",
        ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11",
        r"addi t0, a2, \n; fmv.x.d t1, fs\n; xor t1, t1, t0; xor t0, t0, s\n",
        r"or a0, a0, t0; or a0, a0, t1; ld s\n, 16 * \n(sp); fld fs\n, 16 * \n + 8(sp)",
        ".endr",
        "addi sp, sp, 208; ret; .option pop",
    );
}
