//! Reading and writing what is not a socket, without making it non-blocking.
//!
//! `O_NONBLOCK` would affect every process that shares the pipe or the terminal. So a call passes
//! `RWF_NOWAIT`, and where Linux does not support that, it uses a [`Fallback`].

use std::io::{IoSlice, IoSliceMut};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

use cokern::kernel::Wait;
use cokern::net::Direction::{self, Read, Write};
use cokern::{Cx, Error, Result};
use rustix::fs::{OFlags, fcntl_getfl};
use rustix::io::{self, Errno, ReadWriteFlags};
use rustix::termios::{LocalModes, SpecialCodeIndex, tcgetattr};

use super::engine::Engine;
use super::fallback::{Fallback, HelperIo, is_pty_master};
use super::{Kind, Slot, os, try_now};
use crate::sys::readiness::is_ready;
use crate::sys::sigpipe::without_sigpipe;

/// To `preadv2` and `pwritev2`, this offset is the file's own position.
const POSITION: u64 = u64::MAX;

enum Next {
    Done(usize),
    OnHelper(Arc<HelperIo>),
}

impl Next {
    /// For a call that may not wait. `WouldBlock` would make its caller spin, as the descriptor is ready.
    fn without_helper(self) -> Result<usize> {
        match self {
            Self::Done(count) => Ok(count),
            Self::OnHelper(_) => Err(Error::Unsupported),
        }
    }
}

impl Engine {
    // Out of line, to keep the code and the frame of a socket's read small.
    #[cold]
    #[inline(never)]
    pub(super) fn read_device(
        &self,
        cx: &Cx,
        slot: &Slot,
        buffer: &mut [u8],
        wait: &Wait<'_>,
    ) -> Result<usize> {
        let empty_at = slot.with_fd(|fd| Ok(terminal_read_timeout(fd, slot.kind)))?;
        let empty_at = empty_at.map(|time| cx.now() + time).filter(|&at| at < wait.deadline());
        let limited = wait.until(empty_at.unwrap_or(wait.deadline()));
        let next = self.when_ready(cx, slot, Read, &limited, |fd| read_now(slot, fd, buffer));
        match next {
            Ok(Next::Done(count)) => Ok(count),
            Ok(Next::OnHelper(helper)) => helper.read(cx, buffer, wait),
            Err(Error::TimedOut) if empty_at.is_some() => Ok(0),
            Err(error) => Err(error),
        }
    }

    #[cold]
    #[inline(never)]
    pub(super) fn write_device(
        &self,
        cx: &Cx,
        slot: &Slot,
        data: &[IoSlice<'_>],
        wait: &Wait<'_>,
    ) -> Result<usize> {
        let next = self.when_ready(cx, slot, Write, wait, |fd| write_now(slot, fd, data))?;
        match next {
            Next::Done(count) => Ok(count),
            Next::OnHelper(helper) => {
                helper.write(cx, data.first().map_or(&[], |first| first), wait)
            }
        }
    }
}

#[cold]
pub(super) fn try_read_device(slot: &Slot, buffer: &mut [u8]) -> Result<usize> {
    try_now(slot, Read, |fd| read_now(slot, fd, buffer))?.without_helper()
}

#[cold]
pub(super) fn try_write_device(slot: &Slot, data: &[u8]) -> Result<usize> {
    try_now(slot, Write, |fd| write_now(slot, fd, &[IoSlice::new(data)]))?.without_helper()
}

fn read_now(slot: &Slot, fd: BorrowedFd<'_>, buffer: &mut [u8]) -> Result<Next> {
    attempt(slot, fd, Read, |fd, flags| match flags {
        Some(flags) => io::preadv2(fd, &mut [IoSliceMut::new(buffer)], POSITION, flags),
        None => io::read(fd, &mut *buffer),
    })
}

fn write_now(slot: &Slot, fd: BorrowedFd<'_>, data: &[IoSlice<'_>]) -> Result<Next> {
    attempt(slot, fd, Write, |fd, flags| {
        without_sigpipe(|| match flags {
            Some(flags) => io::pwritev2(fd, data, POSITION, flags),
            None => io::writev(fd, data),
        })
    })
}

/// Makes `call` in a way that cannot block the thread, or says that it needs a helper. `call` gets
/// the flags for `preadv2` or `pwritev2`, or `None` for a plain read or write.
fn attempt(
    slot: &Slot,
    fd: BorrowedFd<'_>,
    direction: Direction,
    mut call: impl FnMut(BorrowedFd<'_>, Option<ReadWriteFlags>) -> Result<usize, Errno>,
) -> Result<Next> {
    if slot.kind != Kind::Disk {
        match call(fd, Some(ReadWriteFlags::NOWAIT)) {
            Err(Errno::OPNOTSUPP | Errno::NOSYS) => {}
            outcome => return outcome.map(Next::Done).map_err(os),
        }
        if !is_blocking(fd) {
            return call(fd, None).map(Next::Done).map_err(os);
        }
    }
    match &*slot.fallback()? {
        Fallback::Reopened(own) => call(own.as_fd(), None).map(Next::Done).map_err(os),
        Fallback::HelperIo(helper) if helper.has_begun(direction) || is_ready(fd, direction)? => {
            Ok(Next::OnHelper(Arc::clone(helper)))
        }
        Fallback::HelperIo(_) => Err(Error::WouldBlock),
    }
}

fn is_blocking(fd: BorrowedFd<'_>) -> bool {
    fcntl_getfl(fd).is_ok_and(|flags| !flags.contains(OFlags::NONBLOCK))
}

/// The time after which a blocking read would return zero bytes: `VTIME`, on a terminal in raw mode
/// with a `VMIN` of zero. See termios(3).
fn terminal_read_timeout(fd: BorrowedFd<'_>, kind: Kind) -> Option<Duration> {
    let mode = (kind == Kind::Terminal).then(|| tcgetattr(fd).ok())??;
    let [least, tenths] =
        [SpecialCodeIndex::VMIN, SpecialCodeIndex::VTIME].map(|code| mode.special_codes[code]);
    // On a pty master, `tcgetattr` returns the slave's settings, which do not apply to it.
    let applies = least == 0
        && !mode.local_modes.contains(LocalModes::ICANON)
        && is_blocking(fd)
        && !is_pty_master(fd);
    applies.then(|| Duration::from_millis(100) * tenths.into())
}
