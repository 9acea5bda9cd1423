//! What both kinds of Unix socket do alike, on Linux and in a simulation.

#![allow(unsafe_code)]

use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self as blocking, SocketAddr};
use std::path::Path;

use cokern::machine::{LocalAddress, LocalKind, LocalSockets};
use cokern::net::Socket;
use cokern::{Cx, Result};
use rustix::io::ioctl_fionbio;
use rustix::net::{AddressFamily, SocketType};

use crate::driver::{Descriptors, Kind, SOCKET_FLAGS, os};

pub(super) fn simulated(cx: &Cx) -> Option<&dyn LocalSockets> {
    cx.process().map(|process| process.local_sockets())
}

pub(super) fn to_local(address: &SocketAddr) -> LocalAddress {
    match (address.as_pathname(), address.as_abstract_name()) {
        (Some(path), _) => LocalAddress::Path(path.into()),
        (_, Some(name)) => LocalAddress::Abstract(name.into()),
        _ => LocalAddress::Unnamed,
    }
}

/// It goes through `std`, which refuses a path that is too long for a socket.
pub(super) fn path_to_local(path: impl AsRef<Path>) -> Result<LocalAddress> {
    Ok(to_local(&SocketAddr::from_pathname(path)?))
}

pub(super) fn from_local(address: LocalAddress) -> Result<SocketAddr> {
    Ok(match address {
        LocalAddress::Abstract(name) => SocketAddr::from_abstract_name(name),
        LocalAddress::Path(path) => SocketAddr::from_pathname(path),
        // An empty path makes an unnamed address.
        LocalAddress::Unnamed => SocketAddr::from_pathname(""),
    }?)
}

/// Lends the socket to `std`, since only `std` can build every kind of its `SocketAddr`. It passes
/// as a `UnixDatagram`: the calls made this way are the same for every type of socket.
pub(super) fn ask_std<T>(
    socket: &Socket,
    call: impl FnOnce(&blocking::UnixDatagram) -> io::Result<T>,
) -> Result<T> {
    Descriptors::slot_of(socket)?.with_fd(|fd| {
        // SAFETY: the descriptor is open, and is not closed here.
        let lent =
            ManuallyDrop::new(unsafe { blocking::UnixDatagram::from_raw_fd(fd.as_raw_fd()) });
        Ok(call(&lent)?)
    })
}

/// Takes over a socket that `std` has just opened for us.
pub(super) fn adopt_own<T: From<Socket>>(cx: &Cx, socket: impl Into<OwnedFd>) -> Result<T> {
    let fd = socket.into();
    ioctl_fionbio(&fd, true).map_err(os)?;
    Descriptors::adopt(cx, fd, Kind::Socket)
}

pub(super) fn pair<T: From<Socket>>(cx: &Cx, kind: LocalKind) -> Result<(T, T)> {
    if let Some(local) = simulated(cx) {
        return Ok(local.pair(kind)?.map(|id| Socket::new(cx, id).into()).into());
    }
    let kind = if kind == LocalKind::Datagram { SocketType::DGRAM } else { SocketType::STREAM };
    let (a, b) =
        rustix::net::socketpair(AddressFamily::UNIX, kind, SOCKET_FLAGS, None).map_err(os)?;
    Ok((Descriptors::adopt(cx, a, Kind::Socket)?, Descriptors::adopt(cx, b, Kind::Socket)?))
}

pub(super) fn local_addr(socket: &Socket) -> Result<SocketAddr> {
    match simulated(socket.cx()) {
        Some(local) => from_local(socket.control(|_, _, id| local.local_address(id))?),
        None => ask_std(socket, |socket| socket.local_addr()),
    }
}

pub(super) fn peer_addr(socket: &Socket) -> Result<SocketAddr> {
    match simulated(socket.cx()) {
        Some(local) => from_local(socket.control(|_, _, id| local.peer_address(id))?),
        None => ask_std(socket, |socket| socket.peer_addr()),
    }
}
