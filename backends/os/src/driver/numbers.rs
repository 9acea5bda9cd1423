//! Choosing numbers for the descriptors that cokern opens for itself.
//!
//! Linux gives out the lowest free number. If the program has closed its standard output, that is
//! 1, and whatever it printed next would go to our descriptor.

use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};

use cokern::Result;
use rustix::io::fcntl_dupfd_cloexec;
use rustix::process::{Resource, getrlimit};

use super::os;

/// The lowest number after those of the standard streams.
const FIRST_FREE: RawFd = 3;

/// Calls `open` until it returns a descriptor whose number is not that of a standard stream.
pub fn avoiding_standard_streams<T: AsRawFd, E>(
    mut open: impl FnMut() -> Result<T, E>,
) -> Result<T, E> {
    // Each stays open until the end, so that the next gets a higher number.
    let mut too_low = Vec::new();
    loop {
        match open()? {
            opened if opened.as_raw_fd() >= FIRST_FREE => return Ok(opened),
            opened => too_low.push(opened),
        }
    }
}

/// `fd`, renumbered if it has the number of a standard stream.
pub fn above_standard_streams(fd: OwnedFd) -> Result<OwnedFd> {
    if fd.as_raw_fd() >= FIRST_FREE {
        return Ok(fd);
    }
    fcntl_dupfd_cloexec(fd, FIRST_FREE).map_err(os)
}

/// A duplicate of `fd` with a high number, so that the program's next `open` gets the number that it
/// expects. Async-signal-safe.
///
/// It stays below `FD_SETSIZE` if it can. Some programs pass their descriptor limit to `select` with
/// sets of that size, which works only while the descriptor table is no larger.
pub fn duplicate_high(fd: BorrowedFd<'_>) -> Result<OwnedFd> {
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let top = limit.min(libc::FD_SETSIZE as u64) as RawFd;
    let from = |least: RawFd| fcntl_dupfd_cloexec(fd, least.max(FIRST_FREE));
    let below_top = |least| from(least).ok().filter(|new| new.as_raw_fd() < top);
    match [top - top / 16, top / 2].into_iter().find_map(below_top) {
        Some(new) => Ok(new),
        None => from(top).or_else(|_| from(FIRST_FREE)).map_err(os),
    }
}
