//! Socket calls that take more than one step.
//!
//! They go through `rustix`, straight to Linux: inlined, without `errno`, and past any library that
//! interposes on libc.

use std::net::SocketAddr;
use std::os::fd::{BorrowedFd, OwnedFd};

use cokern::{Error, Result};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketAddrAny, SocketFlags, SocketType};

use super::os;

/// What every socket of ours is opened with.
pub(super) const SOCKET_FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

pub(super) fn ip_address(address: Option<SocketAddrAny>) -> Result<SocketAddr> {
    address.ok_or(Error::NotConnected)?.try_into().map_err(os)
}

pub(super) fn stream_for(address: SocketAddr) -> Result<OwnedFd> {
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    rustix::net::socket_with(family, SocketType::STREAM, SOCKET_FLAGS, None).map_err(os)
}

/// Starts connecting or, when called again, checks whether that has finished.
pub(super) fn connect(fd: BorrowedFd<'_>, address: SocketAddr) -> Result<()> {
    match rustix::net::connect(fd, &address) {
        Ok(()) | Err(Errno::ISCONN) => Ok(()),
        Err(Errno::INPROGRESS | Errno::ALREADY) => Err(Error::WouldBlock),
        // For `connect` this means that no local port is free. Waiting would bring no event.
        Err(Errno::AGAIN) => Err(Error::AddrNotAvailable),
        Err(errno) => Err(os(errno)),
    }
}
