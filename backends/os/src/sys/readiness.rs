//! Asking the system, without a wait, whether a call on a descriptor would wait.

use std::time::Duration;

use cokern::Result;
use cokern::net::Direction;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fd::BorrowedFd;
use rustix::io::retry_on_intr;
use socket2::{SockRef, Type};

use super::{SEND_FLAGS, os};

/// Linux has no event when the peer of a full Unix stream shuts down only its reading side. So a
/// writer that waits tries again this often.
pub(crate) const UNIX_WRITE_RETRY: Duration = Duration::from_millis(500);

/// Those of `wanted` that hold now, and any error or hang-up.
pub(crate) fn conditions(fd: BorrowedFd<'_>, wanted: PollFlags) -> Result<PollFlags> {
    let mut asked = [PollFd::from_borrowed_fd(fd, wanted)];
    retry_on_intr(|| poll(&mut asked, Some(&Timespec::default()))).map_err(os)?;
    Ok(asked[0].revents())
}

pub(crate) fn is_ready(fd: BorrowedFd<'_>, direction: Direction) -> Result<bool> {
    let wanted = if direction == Direction::Read { PollFlags::IN } else { PollFlags::OUT };
    Ok(!conditions(fd, wanted)?.is_empty())
}

/// Whether writes fail because a side has shut down. `poll` does not say so of a full Unix stream.
pub(crate) fn is_broken_stream(fd: BorrowedFd<'_>) -> bool {
    let socket = SockRef::from(&fd);
    let is_broken = |error: std::io::Error| error.kind() == std::io::ErrorKind::BrokenPipe;
    socket.r#type().is_ok_and(|kind| kind == Type::STREAM)
        && socket.send_with_flags(&[], SEND_FLAGS).is_err_and(is_broken)
}
