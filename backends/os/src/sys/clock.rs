//! The monotonic clock. All kernels of a process share it, so their times can be compared.

use cokern::Instant;

/// `CLOCK_MONOTONIC`, which is also the clock of a timerfd and of io_uring.
#[cfg(target_os = "linux")]
#[inline]
pub fn now() -> Instant {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    Instant::from_nanos(time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
}

/// The time since the first call, by `std`'s clock.
#[cfg(not(target_os = "linux"))]
#[inline]
pub fn now() -> Instant {
    static START: std::sync::LazyLock<std::time::Instant> =
        std::sync::LazyLock::new(std::time::Instant::now);
    Instant::ZERO + START.elapsed()
}
