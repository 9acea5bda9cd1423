//! Cortex-M's SysTick, extended to 64 bits.
//!
//! SysTick counts down from a reload value, and has no compare register. It normally runs its full
//! 24 bits. An alarm restarts it for one short period, after which full periods go on.

#![allow(unsafe_code)]

use cortex_m::peripheral::{SYST, syst};
use portable_atomic::{AtomicU32, Ordering::Relaxed};

use super::Timer;
use crate::cpu;

const FULL_PERIOD: u32 = 1 << 24;
/// Long enough to restore the reload value before the period ends.
const SHORTEST_PERIOD: u32 = 128;

/// Enabled, interrupting, and on the processor's clock.
const RUNNING: u32 = 0b111;
/// Set when the count reaches zero. Reading it, or writing the count, clears it.
const WRAPPED: u32 = 1 << 16;

/// The upper part of the clock: the tick at which the current period ends, low half first. Masking interrupts keeps the halves consistent. They are atomic only
/// because safe code can call `on_interrupt` on any core.
static PERIOD_END: [AtomicU32; 2] = [const { AtomicU32::new(0) }; 2];

/// The timer that most Cortex-M cores have, counting the processor's clock.
///
/// The `SysTick` exception's handler must call [`SysTick::on_interrupt`]. It runs at each alarm and
/// every 2²⁴ cycles; if interrupts stay masked for longer than that, time is lost. So are a few
/// cycles at each alarm.
///
/// Some chips, such as the nRF52, the nRF91 and the i.MX RT, stop SysTick in a plain `wfi`, and a
/// program cannot find that out. So an idle kernel spins, unless you call
/// [`counts_in_sleep`](Self::counts_in_sleep).
#[derive(Debug)]
pub struct SysTick {
    frequency: u32,
    counts_in_sleep: bool,
}

impl SysTick {
    /// Starts the timer, on a processor that runs at `frequency` hertz.
    ///
    /// # Panics
    /// If the chip has no SysTick, as the nRF51 does not.
    ///
    /// # Safety
    /// Nothing else uses SysTick, and no other core uses this type.
    #[inline]
    pub unsafe fn new(frequency: u32) -> Self {
        let registers = registers();
        // SAFETY: the caller gives up the timer.
        unsafe {
            registers.rvr.write(FULL_PERIOD - 1);
            registers.cvr.write(0);
            // No wrap is pending now, so the handler would change nothing.
            extend(FULL_PERIOD as i32);
            registers.csr.write(RUNNING);
        }
        // Only the smallest cores can lack it. Its registers then read as zero.
        if cfg!(not(any(armv7m, armv8m_main))) {
            assert!(registers.rvr.read() != 0, "this chip has no SysTick: use another timer");
        }
        Self { frequency, counts_in_sleep: false }
    }

    /// Lets an idle kernel sleep, on a chip where SysTick goes on counting in `wfi`: STM32 and
    /// RP2040 do, outside their deep sleep.
    #[inline]
    #[must_use]
    pub fn counts_in_sleep(self) -> Self {
        Self { counts_in_sleep: true, ..self }
    }

    /// Accounts for the period that has ended. Call it from the `SysTick` handler.
    #[inline]
    pub fn on_interrupt() {
        cokern::note_stack_pointer();
        cpu::masked(count_wrap);
    }
}

impl Timer for SysTick {
    #[inline]
    fn frequency(&self) -> u32 {
        self.frequency
    }

    fn ticks(&self) -> u64 {
        cpu::masked(|| {
            let left = left_in_period();
            period_end() - u64::from(left)
        })
    }

    fn set_alarm(&mut self, ticks: u64) {
        end_period_by(ticks);
    }

    #[inline]
    fn wakes_from_sleep(&self) -> bool {
        self.counts_in_sleep
    }
}

/// Restarts the counter, if the period would otherwise end well after `ticks`.
fn end_period_by(ticks: u64) {
    let left = left_in_period();
    let Some(sooner_by) = period_end().checked_sub(ticks) else { return };
    let wanted = u32::try_from(sooner_by).map_or(0, |sooner_by| left.saturating_sub(sooner_by));
    let period = wanted.max(SHORTEST_PERIOD);
    if period + SHORTEST_PERIOD >= left {
        return;
    }
    let registers = registers();
    // SAFETY: `new` took the timer.
    unsafe {
        registers.rvr.write(period - 1);
        // Read again at the last moment: ticks between this and the write are lost.
        let dropped = registers.cvr.read();
        registers.cvr.write(0);
        extend(period as i32 - dropped.min(left) as i32);
        while registers.cvr.read() == 0 {}
        registers.rvr.write(FULL_PERIOD - 1);
        // If we were delayed, say by a debugger, a second short period has begun: restart it as a
        // full one.
        if count_wrap() {
            registers.cvr.write(0);
        }
    }
}

/// The ticks until [`period_end`], which this brings up to date.
fn left_in_period() -> u32 {
    loop {
        let left = registers().cvr.read();
        // The counter reads zero for one tick between periods, so read again.
        if !count_wrap() && left != 0 {
            return left;
        }
    }
}

/// If a period has ended since the last call, adds one to the clock and returns true.
fn count_wrap() -> bool {
    let wrapped = registers().csr.read() & WRAPPED != 0;
    if wrapped {
        extend(FULL_PERIOD as i32);
    }
    wrapped
}

fn period_end() -> u64 {
    u64::from(PERIOD_END[1].load(Relaxed)) << 32 | u64::from(PERIOD_END[0].load(Relaxed))
}

fn extend(ticks: i32) {
    let sum = period_end().wrapping_add_signed(ticks.into());
    PERIOD_END[0].store(sum as u32, Relaxed);
    PERIOD_END[1].store((sum >> 32) as u32, Relaxed);
}

fn registers() -> &'static syst::RegisterBlock {
    // SAFETY: the block is at this address on every Cortex-M.
    unsafe { &*SYST::PTR }
}
