//! The lowest stack pointer that has been seen on the running stack, if that is measured.
//!
//! Only an address is kept, so another core or a handler with a stack of its own can spoil the
//! figure, but nothing else.

#![allow(unsafe_code)]

use portable_atomic::{AtomicUsize, Ordering::Relaxed};

use super::usage;

/// Zero while the running stack is not measured, which no note changes.
static LOWEST: AtomicUsize = AtomicUsize::new(0);

/// Whether any stack may be measured on a processor where its paint is not enough.
#[inline(always)]
pub(crate) fn is_tracked() -> bool {
    cfg!(frames_can_jump) && usage::MEASURING.possible()
}

/// Shows `measure_stack` how deep the calling task is or, in a handler, the task that was interrupted.
#[inline(always)]
pub fn note_stack_pointer() {
    note_below_stack_pointer(0);
}

#[inline(always)]
pub(super) fn note_below_stack_pointer(bytes: usize) {
    if is_tracked() {
        let address = task_stack_pointer().saturating_sub(bytes);
        if address < LOWEST.load(Relaxed) {
            LOWEST.store(address, Relaxed);
        }
    }
}

/// Starts afresh on a measured stack, and returns the lowest address so far.
pub(crate) fn restart() -> usize {
    let lowest = LOWEST.load(Relaxed);
    LOWEST.store(usize::MAX, Relaxed);
    lowest
}

/// Precedes a switch away from the caller's stack, so that notes from other stacks do not count for it.
#[inline(always)]
pub(crate) fn pause() -> Paused {
    let lowest = if is_tracked() { LOWEST.load(Relaxed) } else { 0 };
    set(0);
    Paused(lowest)
}

pub(crate) struct Paused(usize);

impl Paused {
    /// Follows the switch back.
    #[inline(always)]
    pub(crate) fn resume(self) {
        set(self.0);
    }
}

#[inline(always)]
fn set(lowest: usize) {
    if is_tracked() {
        LOWEST.store(lowest, Relaxed);
    }
}

#[inline(always)]
fn task_stack_pointer() -> usize {
    cfg_select! {
        all(microcontroller, target_arch = "arm") => {
            let pointer;
            // SAFETY: it only reads a register.
            unsafe {
                core::arch::asm!("mrs {}, psp", out(reg) pointer, options(nomem, nostack, preserves_flags));
            }
            pointer
        }
        _ => { cokern_asm::stack_pointer() }
    }
}
