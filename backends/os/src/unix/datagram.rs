//! Unix datagram sockets.

use std::ffi::OsStr;
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{self as blocking, SocketAddr};
use std::path::Path;

use cokern::kernel::Wait;
use cokern::machine::{LocalAddress, LocalKind};
use cokern::net::{Direction, Socket, SocketId};
use cokern::{Cx, Error, Result, socket_methods};
use rustix::net::{RecvFlags, SendFlags, SocketAddrUnix, recvfrom, sendto};

use super::common::{
    adopt_own, ask_std, from_local, local_addr, pair, path_to_local, peer_addr, simulated,
};
use crate::backoff::with_backoff;
use crate::sys::{SEND_FLAGS, os};
use crate::table::Table;

fn receive_now(fd: BorrowedFd<'_>, buffer: &mut [u8]) -> Result<(usize, LocalAddress)> {
    let (count, _, address) = recvfrom(fd, buffer, RecvFlags::DONTWAIT).map_err(os)?;
    // The BSDs give an unnamed sender no family.
    let address = address.and_then(|address| SocketAddrUnix::try_from(address).ok());
    #[cfg(target_os = "linux")]
    if let Some(name) = address.as_ref().and_then(SocketAddrUnix::abstract_name) {
        return Ok((count, LocalAddress::Abstract(name.into())));
    }
    let path = address.as_ref().and_then(SocketAddrUnix::path_bytes).map(OsStr::from_bytes);
    Ok((count, path.map_or(LocalAddress::Unnamed, |path| LocalAddress::Path(path.into()))))
}

/// Without a `wait`, it does not park.
fn receive(
    cx: &Cx,
    id: SocketId,
    buffer: &mut [u8],
    wait: Option<&Wait<'_>>,
) -> Result<(usize, SocketAddr)> {
    let (count, sender) = match simulated(cx) {
        Some(local) => local.recv_from(cx, id, buffer, wait),
        None => Table::of(cx)?.receive(cx, id, wait, |fd| receive_now(fd, buffer)),
    }?;
    Ok((count, from_local(sender)?))
}

/// Where Linux would block for a receiver's full queue, macOS and the BSDs fail, and have no event for room.
fn full_as_would_block(sent: Result<usize>) -> Result<usize> {
    if sent == Err(Error::Os(libc::ENOBUFS)) { Err(Error::WouldBlock) } else { sent }
}

/// A Unix datagram socket.
#[derive(Debug)]
pub struct UnixDatagram(Socket);

impl UnixDatagram {
    /// Binds to `path`, which must not exist, and stays when the socket is closed.
    pub fn bind(cx: &Cx, path: impl AsRef<Path>) -> Result<Self> {
        match simulated(cx) {
            Some(local) => {
                Ok(Self(Socket::new(cx, local.bind(LocalKind::Datagram, &path_to_local(path)?)?)))
            }
            None => adopt_own(cx, blocking::UnixDatagram::bind(path)?),
        }
    }

    /// A socket with no address, which can send.
    pub fn unbound(cx: &Cx) -> Result<Self> {
        match simulated(cx) {
            Some(local) => {
                Ok(Self(Socket::new(cx, local.bind(LocalKind::Datagram, &LocalAddress::Unnamed)?)))
            }
            None => adopt_own(cx, blocking::UnixDatagram::unbound()?),
        }
    }

    /// Two sockets that are connected to each other.
    pub fn pair(cx: &Cx) -> Result<(Self, Self)> {
        pair(cx, LocalKind::Datagram)
    }

    /// Makes the socket at `path` the only one that it hears, and where [`send`](Self::send) sends.
    pub fn connect(&self, path: impl AsRef<Path>) -> Result<()> {
        match simulated(self.0.cx()) {
            Some(local) => {
                self.0.control(|_, _, id| local.connect_datagram(id, &path_to_local(path)?))
            }
            None => ask_std(&self.0, |socket| socket.connect(path)),
        }
    }

    /// Blocks until a datagram arrives, and returns its length and sender. What does not fit in
    /// `buffer` is discarded.
    #[track_caller]
    pub fn recv_from(&self, buffer: &mut [u8]) -> Result<(usize, SocketAddr)> {
        self.0.transfer(Direction::Read, "UnixDatagram::recv_from", |_, cx, id, wait| {
            receive(cx, id, buffer, Some(wait))
        })
    }

    /// [`recv_from`](Self::recv_from) without the sender.
    #[track_caller]
    pub fn recv(&self, buffer: &mut [u8]) -> Result<usize> {
        self.recv_from(buffer).map(|(length, _)| length)
    }

    /// Sends one datagram to the socket at `path`. Blocks while there is no room.
    #[track_caller]
    pub fn send_to(&self, data: &[u8], path: impl AsRef<Path>) -> Result<usize> {
        let target = SocketAddrUnix::new(path.as_ref()).map_err(os)?;
        let flags = SendFlags::from_bits_retain(SEND_FLAGS as _);
        let send =
            |fd: BorrowedFd<'_>| full_as_would_block(sendto(fd, data, flags, &target).map_err(os));
        self.0.transfer(
            Direction::Write,
            "UnixDatagram::send_to",
            |_, cx, id, wait| match simulated(cx) {
                Some(local) => local.send_to(cx, id, data, &path_to_local(&path)?, wait),
                None => with_backoff(cx, wait, || Table::of(cx)?.with_fd(id, send)),
            },
        )
    }

    /// Sends one datagram to the [connected](Self::connect) peer. Blocks while there is no room.
    #[track_caller]
    pub fn send(&self, data: &[u8]) -> Result<usize> {
        self.0.transfer(Direction::Write, "UnixDatagram::send", |sockets, cx, id, wait| {
            with_backoff(cx, wait, || {
                full_as_would_block(sockets.send_to(cx, id, data, None, wait))
            })
        })
    }

    /// [`recv_from`](Self::recv_from) [without a wait](cokern::net#without-waiting).
    pub fn try_recv_from(&self, buffer: &mut [u8]) -> Result<(usize, SocketAddr)> {
        self.0.try_transfer(Direction::Read, |_, cx, id| receive(cx, id, buffer, None))
    }

    /// [`recv`](Self::recv) [without a wait](cokern::net#without-waiting).
    pub fn try_recv(&self, buffer: &mut [u8]) -> Result<usize> {
        self.try_recv_from(buffer).map(|(length, _)| length)
    }

    /// [`send`](Self::send) [without a wait](cokern::net#without-waiting). There is no such form of
    /// [`send_to`](Self::send_to), since `writable` cannot tell whether another socket has room.
    pub fn try_send(&self, data: &[u8]) -> Result<usize> {
        self.0.try_transfer(Direction::Write, |sockets, cx, id| {
            full_as_would_block(sockets.try_send_to(cx, id, data, None))
        })
    }

    /// The address that it is bound to.
    pub fn local_addr(&self) -> Result<SocketAddr> {
        local_addr(&self.0)
    }

    /// The address that it is connected to.
    pub fn peer_addr(&self) -> Result<SocketAddr> {
        peer_addr(&self.0)
    }
}

socket_methods!(UnixDatagram: read_timeout, write_timeout);
