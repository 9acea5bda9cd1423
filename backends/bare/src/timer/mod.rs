//! The hardware clock behind [`Tickless`](crate::Tickless).

#[cfg(feature = "embassy-time-driver")]
mod embassy;
#[cfg(target_arch = "riscv32")]
mod machine;
#[cfg(target_arch = "arm")]
mod systick;

#[cfg(feature = "embassy-time-driver")]
pub use embassy::EmbassyTimer;
#[cfg(target_arch = "riscv32")]
pub use machine::MachineTimer;
#[cfg(target_arch = "arm")]
pub use systick::SysTick;

/// A 64-bit counter with an alarm.
///
/// The poller sets and clears the alarm with interrupts masked, but may read the count without.
/// Safe code can call any method at any time, so soundness must not depend on the mask.
pub trait Timer {
    /// Ticks a second. It is not zero, and is read once.
    fn frequency(&self) -> u32;

    /// The count, which never goes back: not even when a narrower hardware counter has wrapped and
    /// its interrupt is still pending.
    fn ticks(&self) -> u64;

    /// Makes an interrupt pending when the count reaches `ticks`, or at once if it has. An earlier
    /// one is harmless.
    fn set_alarm(&mut self, ticks: u64);

    /// Called after each wait, before interrupts are unmasked. A timer that withdraws its interrupt
    /// here needs no handler for the alarm.
    fn clear_alarm(&mut self) {}

    /// Whether the count goes on in `wfi`, and the alarm ends that. If not, an idle kernel spins. It
    /// is read once.
    #[inline]
    fn wakes_from_sleep(&self) -> bool {
        true
    }
}

/// A conversion between ticks and nanoseconds. It multiplies, because a 64-bit division costs
/// hundreds of cycles and a kilobyte of flash.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ratio {
    /// With 32 fractional bits, rounded down.
    factor: u64,
}

impl Ratio {
    #[inline(always)]
    pub(crate) const fn new(numerator: u32, denominator: u32) -> Self {
        Self { factor: ((numerator as u64) << 32) / denominator as u64 }
    }

    #[inline(never)]
    pub(crate) fn of(self, value: u64) -> u64 {
        let (high, low) = (value >> 32, value & 0xffff_ffff);
        let low = low * (self.factor >> 32) + ((low * (self.factor & 0xffff_ffff)) >> 32);
        high.wrapping_mul(self.factor).wrapping_add(low)
    }
}
