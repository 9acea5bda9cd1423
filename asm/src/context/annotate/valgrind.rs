//! Valgrind's client requests, on x86-64, x86 and AArch64.

#![allow(unsafe_code)]

use super::sanitizers::Bounds;

const STACK_REGISTER: usize = 0x1501;
const STACK_DEREGISTER: usize = 0x1502;
const MAKE_MEM_DEFINED: usize = 0x4d43_0002;

/// Registers a stack, and returns Valgrind's id for it.
pub(super) fn register(stack: Bounds) -> usize {
    request(STACK_REGISTER, stack.start.addr(), stack.start.addr() + stack.size - 1)
}

/// Unregisters a stack. Memcheck has marked its popped frames as unaddressable, so this also makes
/// them usable again.
pub(super) fn deregister(id: usize, stack: Bounds) {
    request(STACK_DEREGISTER, id, 0);
    request(MAKE_MEM_DEFINED, stack.start.addr(), stack.size);
}

#[allow(unused_mut, unused_unsafe, unused_variables, reason = "other architectures send nothing")]
fn request(code: usize, first: usize, second: usize) -> usize {
    let mut reply = 0;
    if cfg!(feature = "valgrind") {
        let words = [code, first, second, 0, 0, 0];
        // SAFETY: the rotations add up to whole turns, so on a real processor nothing changes.
        // Valgrind recognises the sequence, reads the words and writes the reply.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            core::arch::asm!(
                "rol rdi, 3; rol rdi, 13; rol rdi, 61; rol rdi, 51; xchg rbx, rbx",
                in("rax") &words,
                inout("rdx") reply,
            );
            #[cfg(target_arch = "x86")]
            core::arch::asm!(
                "rol edi, 3; rol edi, 13; rol edi, 29; rol edi, 19; xchg ebx, ebx",
                in("eax") &words,
                inout("edx") reply,
            );
            #[cfg(target_arch = "aarch64")]
            core::arch::asm!(
                "ror x12, x12, #3; ror x12, x12, #13; ror x12, x12, #51; ror x12, x12, #61",
                "orr x10, x10, x10",
                in("x4") &words,
                inout("x3") reply,
            );
        }
    }
    reply
}
