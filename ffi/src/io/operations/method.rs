//! How to read or write a file that cannot be told not to block: a terminal, a FIFO or a device.

#![allow(unsafe_code)]

use core::ffi::c_int;

use super::buffers::Buffers;
use super::terminal::Terminal;
use crate::io::call::Direction::{self, In, Out};
use crate::status::Errno;
use crate::sys;

/// Where and when the blocking call is made.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Method {
    /// On a helper thread, at once. This is right for any file, but holds a thread for the whole wait.
    Helper,
    /// On a helper thread, once `poll` says so, since another process may still get there first. It
    /// is only for calls that Linux is known neither to refuse nor to end before then.
    HelperWhenReady,
    /// On this thread, once `poll` says so.
    WhenReady,
}

impl Method {
    /// `kind` is zero for eventfds and the other files without an inode of their own.
    pub(super) fn choose(
        fd: c_int,
        kind: libc::mode_t,
        terminal: Option<Terminal>,
        direction: Direction,
        buffers: &Buffers<'_>,
    ) -> Self {
        let is_output = sys::is_standard_output(fd);
        let when_ready = if is_output { Self::WhenReady } else { Self::HelperWhenReady };
        match (direction, kind) {
            (In, _) if terminal.is_some_and(Terminal::reads_when_ready) => when_ready,
            (In, libc::S_IFIFO) => when_ready,
            // Queues of events, such as inotify's, answer `FIONREAD`.
            (In, 0) if sys::queued(fd).is_ok() => when_ready,
            // It may be a signalfd, which gives the signals of the thread that reads it.
            (In, 0) if buffers.len() >= size_of::<libc::signalfd_siginfo>() => Self::WhenReady,
            // A writable eventfd has room for one, which is nearly always what is written.
            (Out, 0) if is_the_number_one(buffers) => Self::WhenReady,
            (Out, _) if is_output => Self::WhenReady,
            _ => Self::Helper,
        }
    }
}

/// The most to write at once under [`Method::WhenReady`]: what a writable file has room for.
pub(super) fn room_when_ready(kind: libc::mode_t, terminal: Option<Terminal>) -> usize {
    match kind {
        libc::S_IFIFO => libc::PIPE_BUF,
        // Linux promises a terminal only one byte, but its drivers make room in larger steps.
        _ if terminal.is_some() => 256,
        _ => usize::MAX,
    }
}

fn is_the_number_one(buffers: &Buffers<'_>) -> bool {
    let [libc::iovec { iov_base, iov_len: 8 }] = *buffers.0 else { return false };
    // SAFETY: the first call changes nothing, since there is no such operation. Linux copies the eight
    // bytes before it finds that out, so `EINVAL` rather than `EFAULT` shows that they can be read.
    unsafe {
        let probe = libc::syscall(libc::SYS_rt_sigprocmask, -1, iov_base, 0_usize, 8_usize);
        sys::checked(probe) == Err(Errno(libc::EINVAL))
            && iov_base.cast::<u64>().read_unaligned() == 1
    }
}
