//! A pattern below the stack.

#![allow(unsafe_code)]

use core::ops::Range;

use cokern::stack::{Guard, Guarded};

use super::{Current, Handler, has_jumped, report};

type Pattern = [u32; 8];
const PATTERN: Pattern = [0xc0ca_feed; 8];

pub(super) static CURRENT: Current = Current::none();

/// A pattern below each stack, checked whenever its task stops running. For chips with nothing
/// better, such as v6-M.
///
/// Do not use it where v8-M has a stack-limit register. Every switch sets that, so an overflow
/// faults before it reaches the pattern, and the handler is not called.
#[derive(Debug)]
pub struct Canary {
    handler: Handler,
}

impl Canary {
    /// A guard that calls `handler`.
    ///
    /// # Safety
    /// A canary tells of an overflow after the fact, when other memory may be damaged, so the caller
    /// promises that the stacks are large enough. Only one core uses this type.
    pub const unsafe fn new(handler: Handler) -> Self {
        Self { handler }
    }
}

/// Writes the pattern below `limit`.
///
/// # Safety
/// `limit` is aligned, and the `size_of::<Pattern>()` bytes below it are writable.
pub(super) unsafe fn write_pattern(limit: *mut u8) {
    // SAFETY: as the caller promises.
    unsafe { limit.cast::<Pattern>().sub(1).write_volatile(PATTERN) }
}

/// Calls `handler` if the pattern below `stack` has changed.
///
/// # Safety
/// `stack` is alive, and went through [`write_pattern`].
pub(super) unsafe fn check(stack: Guarded, handler: Handler) {
    // SAFETY: as the caller promises.
    unsafe {
        let words = stack.limit().cast::<Pattern>().sub(1).cast::<u32>();
        if (0..PATTERN.len()).any(|index| words.add(index).read_volatile() != PATTERN[0]) {
            report(stack, handler);
        }
    }
}

// SAFETY: the caller of `new` promises that no stack overflows.
unsafe impl Guard for Canary {
    unsafe fn prepare(&self, memory: Range<*mut u8>) -> usize {
        // Round up to the strictest stack alignment, so that the limit lies directly above the
        // pattern.
        let taken = memory.start.addr().wrapping_neg() % 16 + size_of::<Pattern>();
        if taken <= memory.end.addr() - memory.start.addr() {
            // SAFETY: this lies within the memory.
            unsafe { write_pattern(memory.start.add(taken)) };
        }
        taken
    }

    unsafe fn protect(&self, stack: Option<Guarded>) -> Option<Guarded> {
        // SAFETY: the stack that is being replaced is alive, and went through `prepare`.
        CURRENT.0.replace(stack).inspect(|left| unsafe { check(*left, self.handler) })
    }

    unsafe fn check_jump(&self, stack: Guarded) {
        if has_jumped() {
            // SAFETY: the running task's stack is alive.
            unsafe { report(stack, self.handler) }
        }
    }
}
