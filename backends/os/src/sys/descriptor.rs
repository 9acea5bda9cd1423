//! Descriptors, and the errors of calls on them. On Windows, `rustix` gives sockets the same names.

use std::ffi::c_int;

use cokern::Error;
use cokern::poller::Source;
use rustix::fd::{AsRawFd, BorrowedFd};
use rustix::io::Errno;

/// A send on a socket neither raises `SIGPIPE` nor waits.
pub(crate) const SEND_FLAGS: c_int = cfg_select! {
    unix => libc::MSG_NOSIGNAL | libc::MSG_DONTWAIT,
    _ => 0,
};

/// Converts an `errno` to cokern's error.
#[inline]
pub fn os(errno: Errno) -> Error {
    cfg_select! {
        unix => { Error::from_errno(errno.raw_os_error()) }
        _ => { std::io::Error::from(errno).into() }
    }
}

/// What a poller over descriptors knows `fd` as.
#[inline]
#[cfg_attr(windows, expect(clippy::unnecessary_cast))]
pub(crate) fn source_of(fd: BorrowedFd<'_>) -> Source {
    Source(fd.as_raw_fd() as u64)
}
