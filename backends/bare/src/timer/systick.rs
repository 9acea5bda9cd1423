//! Cortex-M's SysTick, extended to 64 bits.
//!
//! SysTick counts down from a reload value, and has no compare register. It normally runs its full
//! 24 bits. An alarm restarts it for one short period, after which full periods go on.

#![allow(unsafe_code)]

use core::cell::Cell;

use cortex_m::peripheral::{SYST, syst};

use super::Timer;
use crate::cpu;

const FULL_PERIOD: u32 = 1 << 24;
/// Long enough to restore the reload value before the period ends.
const SHORTEST_PERIOD: u32 = 128;

/// Enabled, interrupting, and on the processor's clock.
const RUNNING: u32 = 0b111;
/// Set when the count reaches zero. Reading it, or writing the count, clears it.
const WRAPPED: u32 = 1 << 16;

/// The tick at which the current period ends.
struct PeriodEnd(Cell<u64>);

// SAFETY: it is touched only with interrupts masked, by the one core that made a `SysTick`.
unsafe impl Sync for PeriodEnd {}

static PERIOD_END: PeriodEnd = PeriodEnd(Cell::new(0));

/// The timer that most Cortex-M cores have, counting the processor's clock.
///
/// The `SysTick` exception's handler must call [`SysTick::on_interrupt`]. It runs at each alarm and
/// every 2²⁴ cycles; if interrupts stay masked for longer than that, time is lost. So are a few
/// cycles at each alarm. On many chips SysTick stops in deep sleep.
#[derive(Debug)]
pub struct SysTick {
    frequency: u32,
}

impl SysTick {
    /// Starts the timer, on a processor that runs at `frequency` hertz.
    ///
    /// # Safety
    /// Nothing else uses SysTick, and no other core uses this type.
    #[inline]
    pub unsafe fn new(frequency: u32) -> Self {
        let registers = registers();
        cpu::masked(|| {
            // SAFETY: the caller gives up the timer.
            unsafe {
                registers.rvr.write(FULL_PERIOD - 1);
                registers.cvr.write(0);
                registers.csr.write(RUNNING);
            }
            extend(FULL_PERIOD);
        });
        Self { frequency }
    }

    /// Accounts for the period that has ended. Call it from the `SysTick` handler.
    #[inline]
    pub fn on_interrupt() {
        cpu::masked(|| {
            if registers().csr.read() & WRAPPED != 0 {
                extend(FULL_PERIOD);
            }
        });
    }
}

impl Timer for SysTick {
    #[inline]
    fn frequency(&self) -> u32 {
        self.frequency
    }

    fn ticks(&self) -> u64 {
        // Masked again, since anyone can call these two.
        cpu::masked(|| {
            let left = left_in_period();
            PERIOD_END.0.get() - u64::from(left)
        })
    }

    fn set_alarm(&mut self, ticks: u64) {
        cpu::masked(|| end_period_by(ticks));
    }
}

/// Restarts the counter, if the period would otherwise end well after `ticks`.
fn end_period_by(ticks: u64) {
    let left = left_in_period();
    let sooner_by = PERIOD_END.0.get().saturating_sub(ticks).min(FULL_PERIOD.into()) as u32;
    let period = left.saturating_sub(sooner_by).max(SHORTEST_PERIOD);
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
        PERIOD_END.0.set(PERIOD_END.0.get() - u64::from(dropped.min(left)) + u64::from(period));
        while registers.cvr.read() == 0 {}
        registers.rvr.write(FULL_PERIOD - 1);
        // Held up, say by a debugger: another short period may have begun.
        if registers.csr.read() & WRAPPED != 0 {
            registers.cvr.write(0);
            extend(FULL_PERIOD);
        }
    }
}

/// The ticks until `PERIOD_END`, which this brings up to date.
fn left_in_period() -> u32 {
    loop {
        let left = registers().cvr.read();
        if registers().csr.read() & WRAPPED != 0 {
            extend(FULL_PERIOD);
        } else if left != 0 {
            // Zero lies between two periods, for one tick.
            return left;
        }
    }
}

fn extend(ticks: u32) {
    PERIOD_END.0.set(PERIOD_END.0.get() + u64::from(ticks));
}

fn registers() -> &'static syst::RegisterBlock {
    // SAFETY: the block is at this address on every Cortex-M.
    unsafe { &*SYST::PTR }
}
