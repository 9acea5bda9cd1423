//! A forbidden region of the v7-M memory protection unit.

#![allow(unsafe_code)]

use core::ops::Range;

use cokern::stack::{Guard, Guarded};
use cortex_m::asm::{dsb, isb};
use cortex_m::peripheral::{MPU, SCB};

use super::{Current, Handler, has_jumped, report, through_aligned_region, touch_region};

/// Room for the frame that overflowed, and an exception frame below it. That takes 108 bytes, of
/// which the processor may write only the lowest 32, so those must fall in the region too.
const REGION: usize = 256;

/// `MPU_CTRL`: on, with the default map behind the regions.
const ENABLED: u32 = 0b101;
/// `MPU_RBAR`: the low bits select the region.
const SELECT: u32 = 1 << 4;
/// `MPU_RASR`: on, of this size, with no access and no execution.
const FORBIDDEN: u32 = 1 | (REGION.ilog2() - 1) << 1 | 1 << 28;
/// `CFSR`: pushing an exception frame, or its floating-point part, was refused.
const STACKING_FAILED: u32 = 0b11 << 4;
/// `CFSR`: `MMFAR` holds the address of a refused access.
const ADDRESS_KNOWN: u32 = 1 << 7;

pub(super) static CURRENT: Current = Current::none();

/// Forbids access to 256 bytes below the running stack, with the MPU's last region.
///
/// The `HardFault` handler must call [`Mpu::on_fault`]; so must `MemoryManagement`, if enabled.
#[derive(Debug)]
pub struct Mpu {
    handler: Handler,
}

impl Mpu {
    /// A guard that calls `handler`. Its first use turns the MPU on.
    ///
    /// # Safety
    /// No function that could overflow has a frame of over 128 bytes. The chip has an MPU, whose
    /// last region is free. Only one core uses this type.
    pub const unsafe fn new(handler: Handler) -> Self {
        Self { handler }
    }

    /// Calls the handler if the fault being handled is an overflow, and otherwise returns.
    pub fn on_fault(&self) {
        let Some(stack) = CURRENT.stack.get() else { return };
        // SAFETY: these only read status, and the current stack is alive.
        unsafe {
            let (status, address) = ((*SCB::PTR).cfsr.read(), (*SCB::PTR).mmfar.read() as usize);
            let inside = (1..=REGION).contains(&stack.limit().addr().wrapping_sub(address));
            if status & STACKING_FAILED != 0 || status & ADDRESS_KNOWN != 0 && inside {
                report(stack, self.handler);
            }
        }
    }
}

// SAFETY: the caller of `new` vouches for the frame sizes and the hardware.
unsafe impl Guard for Mpu {
    unsafe fn prepare(&self, memory: Range<*mut u8>) -> usize {
        // SAFETY: the default map stays in force, so only the regions change anything.
        unsafe {
            (*MPU::PTR).ctrl.modify(|control| if control & 1 == 0 { ENABLED } else { control })
        };
        through_aligned_region(memory.start, REGION)
    }

    unsafe fn protect(&self, stack: Option<Guarded>) -> Option<Guarded> {
        // SAFETY: the last region is ours, and covers only what `prepare` took from a live stack.
        unsafe {
            let mpu = &*MPU::PTR;
            let last = (mpu._type.read() >> 8).wrapping_sub(1) & 0xf;
            if let Some(stack) = stack {
                mpu.rbar.write((stack.limit().addr() - REGION) as u32 | SELECT | last);
                mpu.rasr.write(FORBIDDEN);
            } else {
                mpu.rnr.write(last);
                mpu.rasr.write(0);
            }
        }
        dsb();
        isb();
        CURRENT.replace(stack)
    }

    // What the leaving task still pushes, at most 88 bytes and an exception frame, fits its own region.
    // If it does reach that, the task faults when it next runs.
    #[inline]
    fn allows_hand_over(&self) -> bool {
        true
    }

    #[inline]
    fn forbidden_bytes(&self) -> Option<usize> {
        Some(REGION)
    }

    unsafe fn check_jump(&self, stack: Guarded) {
        if has_jumped() {
            // SAFETY: the running task's stack is alive, and went through `prepare`.
            unsafe { touch_region(stack) }
        }
    }
}
