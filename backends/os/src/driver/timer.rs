//! An alarm on the monotonic clock.

use std::cell::Cell;
use std::os::fd::{AsFd, BorrowedFd};

use cokern::poller::Timeout;
use cokern::{Instant, Result};
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};

use super::{PrivateFd, os};

const NANOS_PER_SECOND: u64 = 1_000_000_000;

/// A timerfd. It is never read, so it must be watched edge-triggered.
#[derive(Debug)]
pub struct Timer {
    pub(super) fd: PrivateFd,
    deadline: Cell<Instant>,
}

impl Timer {
    /// One that is not set.
    pub fn new() -> Result<Self> {
        let flags = TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK;
        let fd = PrivateFd::open(|| timerfd_create(TimerfdClockId::Monotonic, flags).map_err(os))?;
        Ok(Self { fd, deadline: Cell::new(Instant::NEVER) })
    }

    /// What it is set for, unless it is known to have [`fired`](Self::fired).
    #[inline]
    pub fn deadline(&self) -> Instant {
        self.deadline.get()
    }

    /// Records that a poll has seen it expire.
    pub fn fired(&self) {
        self.deadline.set(Instant::NEVER);
    }

    /// Sets it to `timeout`, and clears an earlier expiry.
    pub fn set(&self, timeout: Timeout) -> Result<()> {
        // A time of zero would disarm it.
        let at_once = Instant::from_nanos(1);
        let deadline = match timeout {
            Timeout::Immediate => at_once,
            Timeout::At(deadline) => deadline.max(at_once),
            Timeout::Never => Instant::NEVER,
        };
        if deadline == self.deadline.get() {
            return Ok(());
        }
        let nanos = if deadline == Instant::NEVER { 0 } else { deadline.as_nanos() };
        let it_value = Timespec {
            tv_sec: (nanos / NANOS_PER_SECOND) as _,
            tv_nsec: (nanos % NANOS_PER_SECOND) as _,
        };
        let setting = Itimerspec { it_interval: Timespec::default(), it_value };
        self.fd.with(|fd| timerfd_settime(fd, TimerfdTimerFlags::ABSTIME, &setting)).map_err(os)?;
        self.deadline.set(deadline);
        Ok(())
    }
}

impl AsFd for Timer {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}
