//! RISC-V's machine timer.

#![allow(unsafe_code)]

use core::ptr::NonNull;

use riscv::register::mie;

use super::Timer;
use crate::cpu;

/// The `mtime` counter and one hart's `mtimecmp`.
///
/// It needs no handler: its interrupt is enabled only while the processor waits with all masked.
///
/// A hart in CLIC mode ignores `mie`, where that interrupt is normally enabled. An idle kernel then
/// spins, unless you call [`with_clic`](Self::with_clic).
#[derive(Debug)]
pub struct MachineTimer {
    time: *mut u32,
    compare: *mut u32,
    frequency: u32,
    clic_enable: Option<NonNull<u8>>,
}

impl MachineTimer {
    /// The timer with these registers, which counts `frequency` ticks a second.
    ///
    /// # Safety
    /// They are the addresses of `mtime` and this hart's `mtimecmp`. Nothing else writes them, uses
    /// the machine timer's interrupt, or relies on its being disabled.
    #[inline]
    pub const unsafe fn new(mtime: *mut u64, mtimecmp: *mut u64, frequency: u32) -> Self {
        Self { time: mtime.cast(), compare: mtimecmp.cast(), frequency, clic_enable: None }
    }

    /// Enables the timer's interrupt through the CLIC. The program gives that interrupt a level
    /// above the threshold, or it would not end a `wfi`.
    ///
    /// # Safety
    /// `clicintie` is the address of the byte that enables the machine timer's interrupt.
    #[inline]
    #[must_use]
    pub const unsafe fn with_clic(self, clicintie: *mut u8) -> Self {
        Self { clic_enable: NonNull::new(clicintie), ..self }
    }

    fn enable_interrupt(&self, enable: bool) {
        // SAFETY: `new` took the interrupt, and `with_clic` was promised the address.
        unsafe {
            match self.clic_enable {
                Some(register) => register.write_volatile(enable.into()),
                None if enable => mie::set_mtimer(),
                None => mie::clear_mtimer(),
            }
        }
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
        // SAFETY: `new` took `mtimecmp`. The pending bit is not latched, so a
        // match with the half-written value does no harm.
        unsafe {
            self.compare.write_volatile(ticks as u32);
            self.compare.add(1).write_volatile((ticks >> 32) as u32);
        }
        self.enable_interrupt(true);
    }

    fn clear_alarm(&mut self) {
        self.enable_interrupt(false);
    }

    fn wakes_from_sleep(&self) -> bool {
        cpu::masked(|| {
            self.enable_interrupt(true);
            let took_effect = self.clic_enable.is_some() || mie::read().mtimer();
            self.enable_interrupt(false);
            took_effect
        })
    }
}
