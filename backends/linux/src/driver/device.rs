//! Reading and writing what is not a socket, without making it non-blocking.
//!
//! That flag would reach whoever shares the pipe or the terminal. So a call says `RWF_NOWAIT`. Where
//! Linux refuses that, a helper thread makes the call once `poll` says that it will not wait.

use std::io::{IoSlice, IoSliceMut};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use cokern::kernel::Wait;
use cokern::net::Direction::{self, Read, Write};
use cokern::{Cx, Error, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{OFlags, fcntl_getfl};
use rustix::io::{self, Errno, ReadWriteFlags};

use super::engine::Engine;
use super::{Kind, Slot, os, sys};
use crate::blocking::run_to_end;

/// To `preadv2` and `pwritev2`, this offset is the file's own position.
const POSITION: u64 = u64::MAX;
/// A terminal that is ready has room for this much (`WAKEUP_CHARS`).
const TERMINAL_ROOM: usize = 256;

enum Next {
    Done(usize),
    /// A helper has to make the call, on this duplicate, which stays open whatever the slot does.
    OnHelper(OwnedFd),
}

impl Engine {
    // Apart, to keep the code and the frame of a socket's read small.
    #[cold]
    #[inline(never)]
    pub(super) fn read_device(
        &self,
        cx: &Cx,
        slot: &Slot,
        buffer: &mut [u8],
        wait: &Wait<'_>,
    ) -> Result<usize> {
        let next = self.when_ready(cx, slot, Read, wait, |fd| {
            attempt(fd, slot.kind, Read, |flags| match flags {
                Some(flags) => io::preadv2(fd, &mut [IoSliceMut::new(buffer)], POSITION, flags),
                None => io::read(fd, &mut *buffer),
            })
        })?;
        match next {
            Next::Done(count) => Ok(count),
            Next::OnHelper(fd) => run_to_end(cx, wait, || io::read(fd, buffer))?.map_err(os),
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
        let next = self.when_ready(cx, slot, Write, wait, |fd| {
            attempt(fd, slot.kind, Write, |flags| {
                sys::without_sigpipe(|| match flags {
                    Some(flags) => io::pwritev2(fd, data, POSITION, flags),
                    None => io::writev(fd, data),
                })
            })
        })?;
        // A blocking write would wait until all of it fits.
        let room = match slot.kind {
            Kind::Pipe => libc::PIPE_BUF,
            Kind::Terminal => TERMINAL_ROOM,
            _ => usize::MAX,
        };
        let piece = data.first().map_or(&[][..], |first| &first[..first.len().min(room)]);
        match next {
            Next::Done(count) => Ok(count),
            Next::OnHelper(fd) => {
                run_to_end(cx, wait, || sys::without_sigpipe(|| io::write(fd.as_fd(), piece)))?
                    .map_err(os)
            }
        }
    }
}

/// Makes `call`, with the given flags or as a plain one, if that cannot block the thread.
fn attempt(
    fd: BorrowedFd<'_>,
    kind: Kind,
    direction: Direction,
    mut call: impl FnMut(Option<ReadWriteFlags>) -> Result<usize, Errno>,
) -> Result<Next> {
    if kind != Kind::Disk {
        match call(Some(ReadWriteFlags::NOWAIT)) {
            Err(Errno::OPNOTSUPP | Errno::NOSYS) => {}
            outcome => return outcome.map(Next::Done).map_err(os),
        }
        if fcntl_getfl(fd).map_err(os)?.contains(OFlags::NONBLOCK) {
            return call(None).map(Next::Done).map_err(os);
        }
        let wanted = if direction == Read { PollFlags::IN } else { PollFlags::OUT };
        let ready =
            io::retry_on_intr(|| poll(&mut [PollFd::new(&fd, wanted)], Some(&Timespec::default())));
        if ready.map_err(os)? == 0 {
            return Err(Error::WouldBlock);
        }
    }
    Ok(Next::OnHelper(fd.try_clone_to_owned()?))
}
