//! A forbidden region of RISC-V's physical memory protection.
//!
//! PMP entries apply to machine mode only if locked, and a locked one cannot be moved. So this sets
//! `mstatus.MPRV`, which checks loads and stores as if user mode made them. The checks are off from
//! a trap until its `mret`.

#![allow(unsafe_code)]

use core::arch::asm;
use core::ops::Range;

use cokern::stack::{Guard, Guarded};
use riscv::register::{mcause, mtval, pmpaddr0, pmpaddr1, pmpaddr2, pmpcfg0};

use super::{
    Current, Handler, canary, has_jumped, report_off_stack, stack_pointer, through_aligned_region,
    touch_region,
};

/// Room for two 128-byte frames: one that wrote only above the limit, and the next, which faults.
const REGION: usize = 256;
/// Room below the region, which PMP does not check. The trap handler's frames take 256 bytes of it. The
/// rest is for a faulting frame of cokern's, which may save 64 bytes of registers on top of its 128.
const TRAP_FRAMES: usize = 320;
/// How much of the region holds a pattern.
const PATTERN_BYTES: usize = 32;

/// `mstatus`: check loads and stores in the mode of `MPP`.
const MPRV: usize = 1 << 17;
/// `mstatus`: zero here is user mode.
const MPP: usize = 0b11 << 11;
/// `mcause` of a refused load, and of a refused store.
const ACCESS_FAULTS: [usize; 2] = [5, 7];

pub(super) static CURRENT: Current = Current::none();

/// Forbids access to 256 bytes below the running stack, with PMP entries 0 to 2.
///
/// The exception handler must call [`Pmp::on_fault`] first. Interrupt handlers run unchecked on
/// the stack that they interrupt, so the region also holds a [`Canary`](super::Canary)'s pattern.
///
/// While a guarded stack runs, its loads and stores are made as in user mode. A device or a bus
/// filter that accepts only machine mode would fault, or ignore them.
///
/// The entries allow every other access, for good, and so override all later ones, even if locked.
///
/// # Panics
/// Preparing a stack panics if entry 0 or 1 is missing or locked. Some bootloaders lock them all.
#[derive(Debug)]
pub struct Pmp {
    handler: Handler,
}

impl Pmp {
    /// A guard that calls `handler`.
    ///
    /// # Safety
    /// No function that could overflow has a frame of over 128 bytes, and every stack has room for
    /// the interrupt handlers. An exception takes at most 256 bytes of stack before it calls
    /// [`on_fault`](Self::on_fault). The chip has user mode, and all memory and devices that tasks
    /// use accept accesses from it. PMP entries 0 to 2 are unused, with a granule of at most 256
    /// bytes. There is no virtual memory, whose caches may keep an old entry. Only one hart uses
    /// this type.
    pub const unsafe fn new(handler: Handler) -> Self {
        Self { handler }
    }

    /// Calls the handler if the exception being handled is an overflow, and otherwise returns.
    #[inline(always)]
    pub fn on_fault(&self) {
        let Some(stack) = CURRENT.stack.get() else { return };
        // SAFETY: the current stack is alive.
        let limit = unsafe { stack.limit() }.addr();
        let has_overflowed = match mtval::read() {
            // Some processors, such as the RP2350's, give no address. The trap is on the faulting stack.
            0 => stack_pointer() < limit,
            address => (1..=REGION).contains(&limit.wrapping_sub(address)),
        };
        if ACCESS_FAULTS.contains(&mcause::read().bits()) && has_overflowed {
            // SAFETY: the current stack has overflowed.
            unsafe { report_off_stack(&CURRENT, &self.handler) }
        }
    }
}

/// `pmpcfg0`: three adjacent ranges, of which the middle one is forbidden. This is the first choice,
/// since on some processors, such as the ESP32-C3's, entries must not overlap.
const ADJACENT: usize =
    (TOP_OF_RANGE | ALL_ACCESS) << 16 | TOP_OF_RANGE << 8 | TOP_OF_RANGE | ALL_ACCESS;
/// `pmpcfg0`: a forbidden block inside one that covers everything. This is for processors without
/// ranges, such as the RP2350's, and those with only two free entries.
const OVERLAPPING: usize = (ALIGNED_BLOCK | ALL_ACCESS) << 8 | ALIGNED_BLOCK;
const ALL_ACCESS: usize = 0b111;
const TOP_OF_RANGE: usize = 1 << 3;
const ALIGNED_BLOCK: usize = 3 << 3;
/// `pmpcfg0`: entries 0 to 2.
const OURS: usize = 0xff_ffff;

/// Chooses the entries' layout, by what the processor accepts, unless that has been done.
///
/// # Safety
/// The entries are ours.
unsafe fn configure_entries() {
    let current = || pmpcfg0::read().bits & OURS;
    let request = |layout: usize| {
        // SAFETY: as the caller promises. The entries apply to nothing until `protect` sets `MPRV`.
        unsafe { asm!("csrw pmpcfg0, {}", in(reg) pmpcfg0::read().bits & !OURS | layout) };
    };
    let is_overlapping = || current() & 0xffff == OVERLAPPING;
    if current() != ADJACENT && !is_overlapping() {
        request(ADJACENT);
        if current() != ADJACENT {
            request(OVERLAPPING);
            assert!(is_overlapping(), "the first PMP entries are locked or missing: use `Canary`");
        }
    }
}

/// # Safety
/// The entries have been configured, and `MPRV` is clear.
unsafe fn forbid_below(limit: usize) {
    // SAFETY: as the caller promises.
    unsafe {
        if pmpcfg0::read().bits & OURS == ADJACENT {
            pmpaddr0::write((limit - REGION) >> 2);
            pmpaddr1::write(limit >> 2);
            pmpaddr2::write(usize::MAX);
        } else {
            pmpaddr0::write((limit - REGION / 2 - 1) >> 2);
            pmpaddr1::write(usize::MAX);
        }
    }
}

// SAFETY: the caller of `new` vouches for the frame sizes and the hardware.
unsafe impl Guard for Pmp {
    unsafe fn prepare(&self, memory: Range<*mut u8>) -> usize {
        // SAFETY: the entries are ours.
        unsafe { configure_entries() };
        let above_trap_frames = memory.start.wrapping_add(TRAP_FRAMES);
        let taken = TRAP_FRAMES + through_aligned_region(above_trap_frames, REGION);
        if taken <= memory.end.addr() - memory.start.addr() {
            // SAFETY: this lies within the memory.
            unsafe { canary::write_pattern(memory.start.add(taken), PATTERN_BYTES) };
        }
        taken
    }

    unsafe fn protect(&self, stack: Option<Guarded>) -> Option<Guarded> {
        let left = CURRENT.replace(stack);
        // SAFETY: both stacks are alive and went through `prepare`. The entries are ours: they forbid
        // only what `prepare` took.
        unsafe {
            asm!("csrc mstatus, {}", in(reg) MPRV);
            if let Some(left) = left {
                canary::check(left, PATTERN_BYTES, self.handler);
            }
            if let Some(stack) = stack {
                forbid_below(stack.limit().addr());
                asm!("csrc mstatus, {}; csrs mstatus, {}", in(reg) MPP, in(reg) MPRV);
            }
        }
        left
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
