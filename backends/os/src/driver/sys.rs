//! System calls that take more than one step.
//!
//! They go through `rustix`, straight to Linux: inlined, without `errno`, and past any library that
//! interposes on libc.

#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::ptr;

use cokern::net::BindOptions;
use cokern::{Error, Result};
use rustix::io::Errno;
use rustix::ioctl::{Getter, Opcode, ioctl};
use rustix::net::{AddressFamily, SocketAddrAny, SocketFlags, SocketType, sockopt};

/// What every socket of ours is opened with.
pub(crate) const SOCKET_FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

/// Converts an `errno` to cokern's error.
#[inline]
pub fn os(errno: Errno) -> Error {
    Error::from_errno(errno.raw_os_error())
}

pub(super) fn ip_address(address: Option<SocketAddrAny>) -> Result<SocketAddr> {
    address.ok_or(Error::NotConnected)?.try_into().map_err(os)
}

pub(super) fn socket_for(address: SocketAddr, kind: SocketType) -> Result<OwnedFd, Errno> {
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    rustix::net::socket_with(family, kind, SOCKET_FLAGS, None)
}

/// A socket bound to `address`, which listens if it is a stream.
pub(super) fn bind(
    address: SocketAddr,
    kind: SocketType,
    options: &BindOptions,
) -> Result<OwnedFd, Errno> {
    let fd = socket_for(address, kind)?;
    if kind == SocketType::STREAM {
        // As `std` does, so that a server can restart while its old connections linger.
        sockopt::set_socket_reuseaddr(&fd, true)?;
    }
    if options.reuse_port {
        sockopt::set_socket_reuseport(&fd, true)?;
    }
    if let Some(only_v6) = options.only_v6.filter(|_| address.is_ipv6()) {
        sockopt::set_ipv6_v6only(&fd, only_v6)?;
    }
    rustix::net::bind(&fd, &address)?;
    if kind == SocketType::STREAM {
        // Linux lowers it to `net.core.somaxconn`.
        let backlog = options.backlog.and_then(|backlog| backlog.try_into().ok());
        rustix::net::listen(&fd, backlog.unwrap_or(i32::MAX))?;
    }
    Ok(fd)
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

/// The bytes in a TCP socket's send queue, which stay there until the peer acknowledges them.
pub(super) fn unacknowledged(fd: BorrowedFd<'_>) -> Result<u32, Errno> {
    // Linux defines `SIOCOUTQ` as this, and `libc` has only this name.
    const SIOCOUTQ: Opcode = libc::TIOCOUTQ as Opcode;
    // SAFETY: the request writes one `int`.
    unsafe { ioctl(fd, Getter::<SIOCOUTQ, u32>::new()) }
}

/// Makes a write to something other than a socket, and discards the `SIGPIPE` that it may raise.
pub(super) fn without_sigpipe(
    write: impl FnOnce() -> Result<usize, Errno>,
) -> Result<usize, Errno> {
    let [mut sigpipe, mut mask, mut pending] = [MaybeUninit::<libc::sigset_t>::zeroed(); 3];
    let (sigpipe, mask, pending) = (sigpipe.as_mut_ptr(), mask.as_mut_ptr(), pending.as_mut_ptr());
    // SAFETY: the sets are initialised, and outlive the calls.
    unsafe {
        libc::sigaddset(sigpipe, libc::SIGPIPE);
        libc::pthread_sigmask(libc::SIG_BLOCK, sigpipe, mask);
        // If the program has blocked `SIGPIPE` and one is pending already, leave it pending.
        let was_pending = libc::sigismember(mask, libc::SIGPIPE) == 1
            && libc::sigpending(pending) == 0
            && libc::sigismember(pending, libc::SIGPIPE) == 1;
        let written = write();
        if written == Err(Errno::PIPE) && !was_pending {
            libc::sigtimedwait(sigpipe, ptr::null_mut(), &std::mem::zeroed());
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, mask, ptr::null_mut());
        written
    }
}
