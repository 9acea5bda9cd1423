//! Reads from terminals, where `VMIN` and `VTIME` decide when a read returns.

#![allow(unsafe_code)]

use core::ffi::c_int;
use core::mem::MaybeUninit;
use core::time::Duration;

use crate::io::call::{Backoff, Call, Direction};
use crate::status::Result;
use crate::sys::{AGAIN, queued, readiness};

/// A terminal's `VMIN` and `VTIME`. In canonical mode they do not apply, and are 1 and 0.
#[derive(Clone, Copy)]
pub(super) struct Terminal {
    minimum: usize,
    time: Duration,
}

impl Terminal {
    pub(super) fn of(fd: c_int) -> Option<Self> {
        let (mut mode, mut number) = (MaybeUninit::zeroed(), 0_u32);
        // SAFETY: a mode's fields are numbers, and the request writes one `unsigned`.
        let (mode, is_master) = unsafe {
            let mode = (libc::tcgetattr(fd, mode.as_mut_ptr()) == 0).then(|| mode.assume_init())?;
            (mode, libc::ioctl(fd, libc::TIOCGPTN, &mut number) == 0)
        };
        // The master of a pseudo-terminal reports the slave's modes, which do not govern its own
        // reads.
        let (minimum, tenths) = match is_master || mode.c_lflag & libc::ICANON != 0 {
            true => (1, 0),
            false => (mode.c_cc[libc::VMIN], mode.c_cc[libc::VTIME]),
        };
        Some(Self { minimum: minimum.into(), time: Duration::from_millis(100) * tenths.into() })
    }

    /// A blocking read of up to `room` bytes. `read(n)` makes the real call, for at most `n` bytes.
    pub(super) fn read(
        self,
        call: &Call<'_>,
        room: usize,
        read: impl Fn(usize) -> Result<usize>,
    ) -> Result<usize> {
        let when_ready = || call.when_ready(Direction::In, |_| read(room));
        match self.minimum {
            0 => {
                call.set_timeout(self.time);
                when_ready().or_else(|error| if error == AGAIN { Ok(0) } else { Err(error) })
            }
            2.. if !self.time.is_zero() || room < self.minimum => read(self.gather(call, room)?),
            _ => when_ready(),
        }
    }

    /// Waits until there are `VMIN` bytes, or none has come for `VTIME`. `poll` reports neither, so
    /// this counts the queued bytes. Returns how many can be read without blocking.
    fn gather(self, call: &Call<'_>, room: usize) -> Result<usize> {
        let (mut backoff, mut seen, mut since) = (Backoff::default(), 0, call.cx().now());
        loop {
            let (count, now) = (queued(call.fd()).unwrap_or(room), call.cx().now());
            if count >= self.minimum.min(room) || readiness(call.fd(), 0) != 0 {
                return Ok(room);
            }
            if count != seen {
                (seen, since) = (count, now);
            } else if count > 0 && !self.time.is_zero() && now >= since + self.time {
                return Ok(count);
            }
            let pollable = count == 0 && !self.time.is_zero();
            if let Err(error) =
                call.wait(Direction::In, (!pollable).then(|| backoff.next(call.cx())))
            {
                return if count > 0 { Ok(count) } else { Err(error) };
            }
        }
    }
}
