//! C's time types. A value that Linux would refuse converts to `None`, so that the call passes
//! through and fails as it should.

#![allow(unsafe_code)]

use core::ffi::c_int;
use core::time::Duration;

use cokern::{Cx, Instant};

pub(crate) use libc::{timespec as Timespec, timeval as Timeval};

pub(crate) trait Time: Copy {
    /// Seconds and nanoseconds, unchecked.
    fn parts(self) -> (i64, i64);

    fn new(duration: Duration) -> Self;

    fn duration(self) -> Option<Duration> {
        let (seconds, nanoseconds) = self.parts();
        let nanoseconds = u32::try_from(nanoseconds).ok().filter(|&count| count < 1_000_000_000)?;
        Some(Duration::new(seconds.try_into().ok()?, nanoseconds))
    }
}

macro_rules! times {
    ($timespec:ty, $timeval:ty) => {
        #[allow(clippy::useless_conversion, reason = "the widths depend on the target")]
        impl $crate::time::Time for $timespec {
            fn parts(self) -> (i64, i64) {
                (self.tv_sec.into(), self.tv_nsec.into())
            }

            fn new(duration: core::time::Duration) -> Self {
                Self { tv_sec: duration.as_secs() as _, tv_nsec: duration.subsec_nanos() as _ }
            }
        }

        #[allow(clippy::useless_conversion, reason = "the widths depend on the target")]
        impl $crate::time::Time for $timeval {
            /// `select` accepts a million microseconds or more, and carries them into the seconds.
            fn parts(self) -> (i64, i64) {
                let (seconds, micros) = (i64::from(self.tv_sec), i64::from(self.tv_usec));
                match seconds < 0 || micros < 0 {
                    true => (-1, 0),
                    false => {
                        (seconds.saturating_add(micros / 1_000_000), micros % 1_000_000 * 1000)
                    }
                }
            }

            fn new(duration: core::time::Duration) -> Self {
                Self { tv_sec: duration.as_secs() as _, tv_usec: duration.subsec_micros() as _ }
            }
        }
    };
}
times!(Timespec, Timeval);

/// The types of a 32-bit program with a 64-bit `time_t`.
#[cfg(target_pointer_width = "32")]
pub(crate) mod wide {
    /// Four bytes of padding, which may hold anything, follow on a little-endian target.
    #[derive(Clone, Copy)]
    #[repr(C)]
    pub(crate) struct Timespec {
        tv_sec: i64,
        tv_nsec: i32,
    }

    #[derive(Clone, Copy)]
    #[repr(C)]
    pub(crate) struct Timeval {
        tv_sec: i64,
        tv_usec: i64,
    }

    times!(Timespec, Timeval);
}

/// Reads a timeout. Null means no timeout.
///
/// # Safety
/// It is null or readable.
pub(crate) unsafe fn timeout(time: *const impl Time) -> Option<Duration> {
    // SAFETY: as the caller promises.
    unsafe { time.as_ref() }.map_or(Some(Duration::MAX), |time| time.duration())
}

/// Converts a timeout in milliseconds. A negative one means no timeout.
pub(crate) fn milliseconds(count: c_int) -> Duration {
    count.try_into().map_or(Duration::MAX, Duration::from_millis)
}

/// A time on one of the system's clocks.
#[derive(Clone, Copy)]
pub(crate) struct Deadline {
    clock: libc::clockid_t,
    time: Duration,
}

impl Deadline {
    pub(crate) const NEVER: Self = Self { clock: libc::CLOCK_MONOTONIC, time: Duration::MAX };

    /// `None` if the nanoseconds are out of range. A time before the clock's origin has passed.
    pub(crate) fn new(clock: libc::clockid_t, time: impl Time) -> Option<Self> {
        let past = (0..1_000_000_000).contains(&time.parts().1).then_some(Duration::ZERO);
        Some(Self { clock, time: time.duration().or(past)? })
    }

    pub(crate) fn at(clock: libc::clockid_t, time: Duration) -> Self {
        Self { clock, time }
    }

    pub(crate) fn after(timeout: Duration) -> Self {
        match timeout {
            Duration::MAX => Self::NEVER,
            _ => {
                Self::at(libc::CLOCK_MONOTONIC, now(libc::CLOCK_MONOTONIC).saturating_add(timeout))
            }
        }
    }

    pub(crate) fn is_never(self) -> bool {
        self.time == Duration::MAX
    }

    pub(crate) fn left(self) -> Duration {
        self.time.saturating_sub(now(self.clock))
    }

    pub(crate) fn has_passed(self) -> bool {
        self.left().is_zero()
    }

    /// The deadline on the clock of `cx`, or `None` once it has passed. Ask again after each wait,
    /// since the system's clock may have been set.
    pub(crate) fn pending(self, cx: &Cx) -> Option<Instant> {
        if self.is_never() {
            return Some(Instant::NEVER);
        }
        Some(self.left()).filter(|left| !left.is_zero()).map(|left| cx.now() + left)
    }
}

pub(crate) fn now(clock: libc::clockid_t) -> Duration {
    let mut now = Timespec::new(Duration::ZERO);
    // SAFETY: the place is valid.
    unsafe { libc::clock_gettime(clock, &mut now) };
    now.duration().unwrap_or_default()
}
