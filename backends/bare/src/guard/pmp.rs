//! A forbidden region of RISC-V's physical memory protection.
//!
//! PMP entries apply to machine mode only if locked, and a locked one cannot be moved. So this sets
//! `mstatus.MPRV`, which checks loads and stores as if user mode made them. The checks are off from
//! a trap until its `mret`.

#![allow(unsafe_code)]

use core::arch::asm;
use core::ops::Range;

use cokern::stack::{Guard, Guarded};
use portable_atomic::{AtomicUsize, Ordering};
use riscv::register::{Permission, Range as Match, mcause, mtval, pmpaddr0, pmpaddr1, pmpcfg0};

use super::{Current, Handler, canary, report, through_aligned_region};

/// Room for two 128-byte frames: one that wrote only above the limit, and the next, which faults.
const REGION: usize = 256;
/// Room below the region for the trap handler's frames up to `on_fault`, which PMP does not check.
const TRAP_FRAMES: usize = 256;

/// `mstatus`: check loads and stores in the mode of `MPP`.
const MPRV: usize = 1 << 17;
/// `mstatus`: zero here is user mode.
const MPP: usize = 0b11 << 11;
/// `mcause` of a refused load, and of a refused store.
const ACCESS_FAULTS: [usize; 2] = [5, 7];

static CURRENT: Current = Current::none();
/// The main stack's pointer at the switch to a guarded stack. The overflow handler runs there.
static MAIN_STACK: AtomicUsize = AtomicUsize::new(0);

/// Forbids access to 256 bytes below the running stack, with PMP entries 0 and 1.
///
/// The exception handler must call [`Pmp::on_fault`] first. Interrupt handlers run unchecked on
/// the stack that they interrupt, so the region also holds a [`Canary`](super::Canary)'s pattern.
///
/// While a guarded stack runs, its loads and stores are made as in user mode. A device or a bus
/// filter that accepts only machine mode would fault, or ignore them.
///
/// Entry 1 allows every other access, for good, and so overrides all later entries, even locked ones.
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
    /// use accept accesses from it. PMP entries 0 and 1 are free, with a granule of at most 256
    /// bytes. There is no virtual memory, whose caches may keep an old entry. Only one hart uses
    /// this type.
    pub const unsafe fn new(handler: Handler) -> Self {
        Self { handler }
    }

    /// Calls the handler if the exception being handled is an overflow, and otherwise returns.
    #[inline(always)]
    pub fn on_fault(&self) {
        unsafe extern "C" fn on_main_stack(guard: &Pmp) {
            // SAFETY: the current stack is alive.
            CURRENT.0.get().inspect(|stack| unsafe { report(*stack, guard.handler) });
        }

        let Some(stack) = CURRENT.0.get() else { return };
        // SAFETY: the current stack is alive.
        let depth = unsafe { stack.limit() }.addr().wrapping_sub(mtval::read());
        if ACCESS_FAULTS.contains(&mcause::read().bits()) && (1..=REGION).contains(&depth) {
            // SAFETY: the main stack is unused below that pointer, and the handler never returns.
            unsafe {
                asm!(
                    "mv sp, {top}; call {report}",
                    top = in(reg) MAIN_STACK.load(Ordering::Relaxed),
                    report = sym on_main_stack,
                    in("a0") self,
                    options(noreturn),
                );
            }
        }
    }
}

// SAFETY: the caller of `new` vouches for the frame sizes and the hardware.
unsafe impl Guard for Pmp {
    unsafe fn prepare(&self, memory: Range<*mut u8>) -> usize {
        let above_trap_frames = memory.start.wrapping_add(TRAP_FRAMES);
        let taken = TRAP_FRAMES + through_aligned_region(above_trap_frames, REGION);
        if taken <= memory.end.addr() - memory.start.addr() {
            // SAFETY: this lies within the memory.
            unsafe { canary::write_pattern(memory.start.add(taken)) };
        }
        taken
    }

    unsafe fn protect(&self, stack: Option<Guarded>) -> Option<Guarded> {
        let left = CURRENT.0.replace(stack);
        // SAFETY: both stacks are alive and went through `prepare`. The entries are ours: the first
        // covers only what `prepare` took, and the second allows all else.
        unsafe {
            asm!("csrc mstatus, {}", in(reg) MPRV);
            if let Some(left) = left {
                canary::check(left, self.handler);
            } else {
                let pointer;
                asm!("mv {}, sp", out(reg) pointer, options(nomem, nostack));
                MAIN_STACK.store(pointer, Ordering::Relaxed);
            }
            if let Some(stack) = stack {
                pmpaddr0::write((stack.limit().addr() - REGION / 2 - 1) >> 2);
                pmpaddr1::write(usize::MAX);
                pmpcfg0::set_pmp(0, Match::NAPOT, Permission::NONE, false);
                pmpcfg0::set_pmp(1, Match::NAPOT, Permission::RWX, false);
                asm!("csrc mstatus, {}; csrs mstatus, {}", in(reg) MPP, in(reg) MPRV);
            }
        }
        left
    }
}
