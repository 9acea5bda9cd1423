//! RISC-V's machine timer.

#![allow(unsafe_code)]

use riscv::register::mie;

use super::Timer;

/// The `mtime` counter and one hart's `mtimecmp`.
///
/// It needs no handler: its interrupt is enabled only while the processor waits with all masked.
#[derive(Debug)]
pub struct MachineTimer {
    time: *mut u32,
    compare: *mut u32,
    frequency: u32,
}

impl MachineTimer {
    /// The timer with these registers, which counts `frequency` ticks a second.
    ///
    /// # Safety
    /// They are the addresses of `mtime` and this hart's `mtimecmp`. Nothing else writes them, uses
    /// the machine timer's interrupt, or relies on its being disabled.
    #[inline]
    pub const unsafe fn new(mtime: *mut u64, mtimecmp: *mut u64, frequency: u32) -> Self {
        Self { time: mtime.cast(), compare: mtimecmp.cast(), frequency }
    }
}

impl Timer for MachineTimer {
    #[inline]
    fn frequency(&self) -> u32 {
        self.frequency
    }

    fn ticks(&self) -> u64 {
        // SAFETY: `new` was promised that this is `mtime`.
        let half = |index| unsafe { self.time.add(index).read_volatile() };
        loop {
            let (high, low) = (half(1), half(0));
            if half(1) == high {
                return u64::from(high) << 32 | u64::from(low);
            }
        }
    }

    fn set_alarm(&mut self, ticks: u64) {
        // SAFETY: `new` took `mtimecmp` and the interrupt. The pending bit is not latched, so a
        // match with the half-written value does no harm.
        unsafe {
            self.compare.write_volatile(ticks as u32);
            self.compare.add(1).write_volatile((ticks >> 32) as u32);
            mie::set_mtimer();
        }
    }

    fn clear_alarm(&mut self) {
        // SAFETY: disabling an interrupt breaks nothing.
        unsafe { mie::clear_mtimer() }
    }
}
