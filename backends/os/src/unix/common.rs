//! What both kinds of Unix socket do alike, on the system and in a simulation.

#![allow(unsafe_code)]

use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
#[cfg(target_os = "linux")]
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self as blocking, SocketAddr};
use std::path::Path;

use cokern::machine::{LocalAddress, LocalKind, LocalSockets};
use cokern::net::Socket;
use cokern::{Cx, Result};
use socket2::{Domain, Type};

use crate::sockets::Kind;
use crate::table::Table;

pub(super) fn simulated(cx: &Cx) -> Option<&dyn LocalSockets> {
    cx.process().map(|process| process.local_sockets())
}

pub(super) fn to_local(address: &SocketAddr) -> LocalAddress {
    #[cfg(target_os = "linux")]
    if let Some(name) = address.as_abstract_name() {
        return LocalAddress::Abstract(name.into());
    }
    address.as_pathname().map_or(LocalAddress::Unnamed, |path| LocalAddress::Path(path.into()))
}

/// It goes through `std`, which refuses a path that is too long for a socket.
pub(super) fn path_to_local(path: impl AsRef<Path>) -> Result<LocalAddress> {
    Ok(to_local(&SocketAddr::from_pathname(path)?))
}

pub(super) fn from_local(address: LocalAddress) -> Result<SocketAddr> {
    Ok(match address {
        #[cfg(target_os = "linux")]
        LocalAddress::Abstract(name) => SocketAddr::from_abstract_name(name),
        #[cfg(not(target_os = "linux"))]
        LocalAddress::Abstract(_) => return Err(cokern::Error::Unsupported),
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
    let call = |fd: BorrowedFd<'_>| {
        // SAFETY: the descriptor is open, and is not closed here.
        let lent =
            ManuallyDrop::new(unsafe { blocking::UnixDatagram::from_raw_fd(fd.as_raw_fd()) });
        Ok(call(&lent)?)
    };
    socket.control(|_, cx, id| Table::of(cx)?.with_fd(id, call))
}

/// Takes over a socket that we have just opened.
pub(super) fn adopt_own<T: From<Socket>>(cx: &Cx, socket: impl Into<OwnedFd>) -> Result<T> {
    Table::adopt(cx, socket, Kind::Socket)
}

pub(super) fn pair<T: From<Socket>>(cx: &Cx, kind: LocalKind) -> Result<(T, T)> {
    if let Some(local) = simulated(cx) {
        return Ok(local.pair(kind)?.map(|id| Socket::new(cx, id).into()).into());
    }
    let kind = if kind == LocalKind::Datagram { Type::DGRAM } else { Type::STREAM };
    let (a, b) = socket2::Socket::pair(Domain::UNIX, kind, None)?;
    Ok((adopt_own(cx, a)?, adopt_own(cx, b)?))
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
