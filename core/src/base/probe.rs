//! On firmware, a frame of over 128 bytes could jump its stack's guard. So a function with such a
//! frame is not inlined there, and its caller probes first. `.ci/checks/firmware` finds those frames.

#![allow(unsafe_code)]

/// What the larger frames of the kernel take. Each goes on to call a backend or to park, which takes
/// more than the rest of this.
pub const LARGE_FRAME: usize = 384;

/// Reads the `bytes` below the caller's frame from the top down, at steps that no guard's region fits
/// between, so that a frame which would not fit faults before it is made. Pass no more than the
/// callee is sure to use. On hosted targets it is no code at all.
#[cfg_attr(microcontroller, inline(never))]
#[cfg_attr(not(microcontroller), inline(always))]
pub fn probe_stack(bytes: usize) {
    let mut depth = 128;
    while cfg!(microcontroller) && depth <= bytes {
        let _address = cokern_asm::stack_pointer().wrapping_sub(depth);
        // SAFETY: the caller is about to use that memory as stack, and the value is not used.
        #[cfg(all(microcontroller, any(target_arch = "arm", target_arch = "riscv32")))]
        unsafe {
            #[cfg(target_arch = "arm")]
            core::arch::asm!("ldr {0}, [{0}]", inout(reg) _address => _, options(nostack, readonly));
            #[cfg(target_arch = "riscv32")]
            core::arch::asm!("lw {0}, ({0})", inout(reg) _address => _, options(nostack, readonly));
        }
        depth += 128;
    }
}
