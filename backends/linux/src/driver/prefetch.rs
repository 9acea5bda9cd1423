//! Fetching a parked task's frames before they are needed.
//!
//! The system's work for all other connections lies between two turns of a task, and pushes its
//! stack out of the cache. Left alone, each return would then wait for memory in turn.

#![allow(unsafe_code)]

const LINE_BYTES: usize = 64;
/// The frames of a socket call, and of a plain caller.
const FRAME_BYTES: usize = 1024;

/// Asks for the cache line at `address`, which need not be valid.
#[inline(always)]
pub fn prefetch(address: usize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and every such processor has it.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(std::ptr::without_provenance(address));
    }
    let _ = address;
}

/// Asks for the frames above `local`, which is in the caller's.
#[inline(always)]
pub fn prefetch_callers<T>(local: &T) {
    let start = std::ptr::from_ref(local).addr();
    (0..FRAME_BYTES).step_by(LINE_BYTES).for_each(|offset| prefetch(start.wrapping_add(offset)));
}
