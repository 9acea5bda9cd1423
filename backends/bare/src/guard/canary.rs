//! A pattern below the stack.

#![allow(unsafe_code)]

use core::ops::Range;
use core::ptr;

use cokern::stack::{Guard, Guarded};
use portable_atomic::{AtomicPtr, Ordering::Relaxed};

use super::{Current, Handler, has_jumped, report, report_off_stack};

/// More than a frame of cokern's leaves unwritten, unless it has been probed.
const BYTES: usize = 192;
const PATTERN: u32 = 0xc0ca_feed;

pub(super) static CURRENT: Current = Current::none();
/// The guard of the current stack.
static GUARD: AtomicPtr<Canary> = AtomicPtr::new(ptr::null_mut());

/// A pattern of 192 bytes below each stack, checked whenever its task stops running. For chips with
/// nothing better, such as v6-M.
///
/// Before cokern makes a larger frame than that, it compares the stack pointer with the limit.
///
/// On v8-M every switch sets the stack-limit register, so an overflow faults before it reaches the
/// pattern, except on baseline in non-secure state. There the `HardFault` handler must call `on_fault`.
/// On mainline, use `StackLimit`.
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

    /// Calls the handler if the fault being handled is an overflow, and otherwise returns.
    ///
    /// Baseline processors record no cause. So a fault counts as an overflow if fewer than 192 bytes of
    /// the stack are left, and one from a larger frame than that may not.
    #[cfg(armv8m)]
    pub fn on_fault(&self) {
        let Some(stack) = CURRENT.stack.get() else { return };
        // SAFETY: the current stack is alive.
        unsafe {
            if (cortex_m::register::psp::read() as usize).wrapping_sub(stack.limit().addr()) < BYTES
            {
                report(stack, self.handler);
            }
        }
    }
}

/// Writes the pattern to the `bytes` below `limit`.
///
/// # Safety
/// They are aligned and writable.
pub(super) unsafe fn write_pattern(limit: *mut u8, bytes: usize) {
    for word in 1..=bytes / 4 {
        // SAFETY: as the caller promises.
        unsafe { limit.cast::<u32>().sub(word).write_volatile(PATTERN) }
    }
}

/// Calls `handler` if the pattern below `stack` has changed.
///
/// # Safety
/// `stack` is alive, and went through [`write_pattern`] with as many `bytes`, a multiple of 16.
pub(super) unsafe fn check(stack: Guarded, bytes: usize, handler: Handler) {
    // SAFETY: as the caller promises.
    unsafe {
        let limit = stack.limit().cast::<u32>();
        let mut words = limit.byte_sub(bytes);
        // Four at a time, since this is most of what a switch costs.
        while words != limit {
            let change = |index| words.add(index).read_volatile() ^ PATTERN;
            if change(0) | change(1) | change(2) | change(3) != 0 {
                report(stack, handler);
            }
            words = words.add(4);
        }
    }
}

/// Reports an overflow if the caller is on the current stack, and `lowest` is below that.
fn check_probe(lowest: usize) {
    let Some(stack) = CURRENT.stack.get() else { return };
    // SAFETY: the current stack is alive, and `protect` stored its guard, which is static, before it.
    unsafe {
        let (limit, here) = (stack.limit().addr(), super::stack_pointer());
        if lowest < limit && here.wrapping_sub(limit - BYTES) < BYTES + stack.size() {
            report_off_stack(&CURRENT, &(*GUARD.load(Relaxed)).handler);
        }
    }
}

// SAFETY: the caller of `new` promises that no stack overflows.
unsafe impl Guard for Canary {
    unsafe fn prepare(&self, memory: Range<*mut u8>) -> usize {
        cokern::check_probes_with(check_probe);
        // Round up to the strictest stack alignment, so that the limit lies directly above the
        // pattern.
        let taken = memory.start.addr().wrapping_neg() % 16 + BYTES;
        if taken <= memory.end.addr() - memory.start.addr() {
            // SAFETY: this lies within the memory.
            unsafe { write_pattern(memory.start.add(taken), BYTES) };
        }
        taken
    }

    unsafe fn protect(&self, stack: Option<Guarded>) -> Option<Guarded> {
        GUARD.store(ptr::from_ref(self).cast_mut(), Relaxed);
        // SAFETY: the stack that is being replaced is alive, and went through `prepare`.
        CURRENT.replace(stack).inspect(|left| unsafe { check(*left, BYTES, self.handler) })
    }

    #[inline]
    fn forbidden_bytes(&self) -> Option<usize> {
        Some(0)
    }

    unsafe fn check_jump(&self, _: Guarded) {
        if has_jumped() {
            // SAFETY: a task with this guard runs.
            unsafe { report_off_stack(&CURRENT, &self.handler) }
        }
    }
}
