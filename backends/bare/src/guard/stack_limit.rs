//! The stack-limit register of v8-M.

#![allow(unsafe_code)]

use core::arch::asm;
use core::ops::Range;
use core::ptr;

use cokern::stack::{Guard, Guarded};
use cortex_m::peripheral::SCB;

use super::{Handler, report};

/// `CFSR`: the stack pointer would have passed its limit.
const OVERFLOWED: u32 = 1 << 20;

/// Stored just below a stack's limit, out of an overflow's reach, so that `on_fault` can find the
/// stack from `PSPLIM`.
#[repr(C)]
struct Label {
    stack: Guarded,
    /// The label's own address, inverted. A stack that another guard prepared lacks it.
    magic: usize,
}

/// Has the processor check the stack pointer against `PSPLIM`, which moves with every switch.
///
/// The `HardFault` handler must call [`StackLimit::on_fault`]; so must `UsageFault`, if enabled.
/// If it does not, an overflow still faults, and the fault's handler must not return.
#[derive(Debug)]
pub struct StackLimit {
    handler: Handler,
}

impl StackLimit {
    /// A guard that calls `handler`.
    pub const fn new(handler: Handler) -> Self {
        Self { handler }
    }

    /// Calls the handler if the fault being handled is an overflow, and otherwise returns.
    pub fn on_fault(&self) {
        let limit: usize;
        // SAFETY: these only read status. A limit is set only while its stack runs, and has memory
        // below it; `magic` shows that `prepared` wrote that.
        unsafe {
            asm!("mrs {}, psplim", out(reg) limit, options(nomem, nostack, preserves_flags));
            if (*SCB::PTR).cfsr.read() & OVERFLOWED == 0 || limit == 0 {
                return;
            }
            let label = ptr::with_exposed_provenance::<Label>(limit).wrapping_sub(1);
            if (&raw const (*label).magic).read_volatile() == !label.addr() {
                report((*label).stack, self.handler);
            }
        }
    }
}

// SAFETY: the switch sets the limit, and the processor faults before anything is written below it.
unsafe impl Guard for StackLimit {
    unsafe fn prepare(&self, _: Range<*mut u8>) -> usize {
        size_of::<Label>()
    }

    unsafe fn prepared(&self, stack: Guarded) {
        // SAFETY: `prepare` took this much, and the limit is aligned.
        unsafe {
            let label = stack.limit().cast::<Label>().sub(1);
            label.write_volatile(Label { stack, magic: !label.expose_provenance() });
        }
    }

    unsafe fn protect(&self, _: Option<Guarded>) -> Option<Guarded> {
        None
    }

    #[inline]
    fn follows_switches(&self) -> bool {
        false
    }
}
