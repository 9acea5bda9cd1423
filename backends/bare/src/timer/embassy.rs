//! The time driver of an embassy HAL.

use embassy_time_driver::TICK_HZ;

use super::Timer;
use crate::fired;

/// The program's `embassy-time-driver`: the low-power timer of `embassy-nrf`, `embassy-stm32`,
/// `embassy-rp`, `esp-rtos` and others.
///
/// Turn on the HAL's time driver, and initialise the HAL before you run the kernel. The HAL handles
/// the interrupt. The kernel's clock is then `embassy-time`'s, whose futures work in
/// [`Cx::block_on`](cokern::Cx::block_on).
///
/// The driver's queue has 64 places of 16 bytes, unless the program turns on a feature such as
/// `generic-queue-8` of `embassy-time-queue-utils`. The kernel takes one, and so does each task that
/// waits for a future of `embassy-time`.
#[derive(Clone, Copy, Debug, Default)]
pub struct EmbassyTimer;

impl Timer for EmbassyTimer {
    #[inline]
    fn frequency(&self) -> u32 {
        const { assert!(TICK_HZ <= u32::MAX as u64, "the time driver's tick rate is too high") };
        TICK_HZ as u32
    }

    #[inline]
    fn ticks(&self) -> u64 {
        embassy_time_driver::now()
    }

    fn set_alarm(&mut self, ticks: u64) {
        // If that time has come, the driver uses the waker at once, and raises no interrupt.
        embassy_time_driver::schedule_wake(ticks, &fired::waker());
    }
}
