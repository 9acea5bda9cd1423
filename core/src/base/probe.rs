//! On firmware, a large frame could jump its stack's guard. So a function with such a frame is not
//! inlined there, and its caller probes first. `tests/firmware/frames.py` finds the frames that this
//! misses.

#![allow(unsafe_code)]

use core::{mem, ptr};

use portable_atomic::{AtomicPtr, Ordering::Relaxed};

use super::{depth, usage};

/// What the larger frames of the kernel take. Each goes on to call a backend or to park, which takes
/// more than the rest of this.
pub const LARGE_FRAME: usize = 384;

/// No guard's region fits between two reads this far apart.
const STEP: usize = 128;

/// A `fn(usize)`, or null.
static CHECK: AtomicPtr<()> = AtomicPtr::new(ptr::null_mut());

/// Has every probe first call `check` with the lowest address that it needs. This is for a guard that
/// does not notice reads.
#[inline]
pub fn check_probes_with(check: fn(usize)) {
    CHECK.store(check as *mut (), Relaxed);
}

/// Makes the guard report an overflow now, unless there are `bytes` of stack below the caller's frame.
/// It checks no fewer than [`LARGE_FRAME`]. They count as used, so pass little more than the callee
/// needs. It is no code at all where no frame can jump.
#[cfg_attr(frames_can_jump, inline(never))]
#[cfg_attr(not(frames_can_jump), inline(always))]
pub fn probe_stack(bytes: usize) {
    let bytes = bytes.max(LARGE_FRAME);
    if !cfg!(frames_can_jump) {
        return;
    }
    depth::note_below_stack_pointer(bytes);
    if !usage::GUARDS.possible() {
        return;
    }
    let mut address = cokern_asm::stack_pointer();
    let lowest = address.saturating_sub(bytes);
    // SAFETY: `check_probes_with` stored it, and null is `None`.
    let check = unsafe { mem::transmute::<*mut (), Option<fn(usize)>>(CHECK.load(Relaxed)) };
    if let Some(check) = check {
        check(lowest);
    }
    while address > lowest {
        address = address.saturating_sub(STEP).max(lowest) & !3;
        // SAFETY: the caller is about to use that memory as stack, and the value is not used.
        #[cfg(all(frames_can_jump, any(target_arch = "arm", target_arch = "riscv32")))]
        unsafe {
            #[cfg(target_arch = "arm")]
            core::arch::asm!("ldr {0}, [{0}]", inout(reg) address => _, options(nostack, readonly));
            #[cfg(target_arch = "riscv32")]
            core::arch::asm!("lw {0}, ({0})", inout(reg) address => _, options(nostack, readonly));
        }
    }
}
