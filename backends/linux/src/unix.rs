//! Unix domain sockets, after `std::os::unix::net`.
//!
//! Their calls fail as [any socket call](cokern::net#errors). One that fails because it is cancelled
//! or times out has had no effect, unless it says otherwise.

#![allow(unsafe_code)]

use std::ffi::OsStr;
use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{self as blocking, SocketAddr};
use std::path::Path;

use cokern::kernel::Wait;
use cokern::net::{Direction, Socket, until_stopped};
use cokern::{Cx, Error, Result, socket_methods};
use rustix::io::ioctl_fionbio;
use rustix::net::{AddressFamily, RecvFlags, SocketAddrAny, SocketAddrUnix, SocketType, recvfrom};

use crate::backoff::with_backoff;
use crate::driver::{Descriptors, Kind, SEND_FLAGS, SOCKET_FLAGS, accept_now, os, try_now};

/// Lends the socket to `std`, since only `std` can build every kind of its `SocketAddr`. It passes
/// as a `UnixDatagram`: the calls made this way are the same for every type of socket.
fn ask_std<T>(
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
fn adopt_own<T: From<Socket>>(cx: &Cx, socket: impl Into<OwnedFd>) -> Result<T> {
    let fd = socket.into();
    ioctl_fionbio(&fd, true).map_err(os)?;
    Descriptors::adopt(cx, fd, Kind::Socket)
}

/// The sender of a datagram, as `std` has it.
fn sender(address: Option<SocketAddrAny>) -> Result<SocketAddr> {
    let address = address.map(SocketAddrUnix::try_from).transpose().map_err(os)?;
    Ok(match address.as_ref().map(|address| (address.abstract_name(), address.path_bytes())) {
        Some((Some(name), _)) => SocketAddr::from_abstract_name(name),
        Some((_, Some(path))) => SocketAddr::from_pathname(OsStr::from_bytes(path)),
        // An empty path makes an unnamed address.
        _ => SocketAddr::from_pathname(""),
    }?)
}

fn accepted(cx: &Cx, fd: OwnedFd) -> Result<(UnixStream, SocketAddr)> {
    let stream: UnixStream = Descriptors::adopt(cx, fd, Kind::Socket)?;
    stream.peer_addr().map(|peer| (stream, peer))
}

fn receive_now(fd: BorrowedFd<'_>, buffer: &mut [u8]) -> Result<(usize, SocketAddr)> {
    let (count, _, address) = recvfrom(fd, buffer, RecvFlags::DONTWAIT).map_err(os)?;
    Ok((count, sender(address)?))
}

fn pair<T: From<Socket>>(cx: &Cx, kind: SocketType) -> Result<(T, T)> {
    let (a, b) =
        rustix::net::socketpair(AddressFamily::UNIX, kind, SOCKET_FLAGS, None).map_err(os)?;
    Ok((Descriptors::adopt(cx, a, Kind::Socket)?, Descriptors::adopt(cx, b, Kind::Socket)?))
}

/// A Unix socket that waits for connections.
#[derive(Debug)]
pub struct UnixListener(Socket);

impl UnixListener {
    /// Listens at `path`, which must not exist, and stays when the socket is closed.
    pub fn bind(cx: &Cx, path: impl AsRef<Path>) -> Result<Self> {
        Self::bind_addr(cx, &SocketAddr::from_pathname(path)?)
    }

    /// Listens at a path or an abstract name.
    pub fn bind_addr(cx: &Cx, address: &SocketAddr) -> Result<Self> {
        adopt_own(cx, blocking::UnixListener::bind_addr(address)?)
    }

    /// Blocks until a peer connects, and returns the connection and the peer's address. A drain
    /// closes it, as it does a [`TcpListener`](cokern::net::TcpListener::accept).
    #[track_caller]
    pub fn accept(&self) -> Result<(UnixStream, SocketAddr)> {
        self.0.accept(Wait::new("UnixListener::accept"), |_, cx, id, wait| {
            let descriptors = Descriptors::of(cx)?;
            let (fd, _) = descriptors.engine.accept(cx, &*descriptors.get(id)?, wait)?;
            accepted(cx, fd)
        })
    }

    /// [`accept`](Self::accept) [without a wait](cokern::net#without-waiting).
    pub fn try_accept(&self) -> Result<(UnixStream, SocketAddr)> {
        self.0.try_accept(|_, cx, id| {
            let slot = Descriptors::of(cx)?.get(id)?;
            accepted(cx, try_now(&slot, Direction::Read, |fd| accept_now(&slot, fd))?.0)
        })
    }

    /// Calls [`accept`](Self::accept) again and again. An error that every later call would repeat,
    /// such as a cancellation, is the last item. A drain ends it without an error.
    pub fn incoming(&self) -> impl Iterator<Item = Result<UnixStream>> {
        until_stopped(self.0.cx(), || self.accept().map(|(stream, _)| stream))
    }

    /// The address that it is bound to.
    pub fn local_addr(&self) -> Result<SocketAddr> {
        ask_std(&self.0, |socket| socket.local_addr())
    }
}

socket_methods!(UnixListener:);

/// A Unix stream socket. It and references to it implement `Read` and `Write`.
#[derive(Debug)]
pub struct UnixStream(Socket);

impl UnixStream {
    /// Connects to the listener at `path`. Blocks while its backlog is full.
    #[track_caller]
    pub fn connect(cx: &Cx, path: impl AsRef<Path>) -> Result<Self> {
        Self::connect_addr(cx, &SocketAddr::from_pathname(path)?)
    }

    /// [`connect`](Self::connect) to a path or an abstract name.
    #[track_caller]
    pub fn connect_addr(cx: &Cx, address: &SocketAddr) -> Result<Self> {
        cx.checkpoint("UnixStream::connect")?;
        let address = match (address.as_pathname(), address.as_abstract_name()) {
            (Some(path), _) => SocketAddrUnix::new(path).map_err(os)?,
            (_, Some(name)) => SocketAddrUnix::new_abstract_name(name).map_err(os)?,
            _ => return Err(Error::InvalidInput),
        };
        let (family, kind) = (AddressFamily::UNIX, SocketType::STREAM);
        let fd = rustix::net::socket_with(family, kind, SOCKET_FLAGS, None).map_err(os)?;
        let wait = Wait::new("UnixStream::connect");
        with_backoff(cx, &wait, || rustix::net::connect(&fd, &address).map_err(os))?;
        Descriptors::adopt(cx, fd, Kind::Socket)
    }

    /// Two streams that are connected to each other.
    pub fn pair(cx: &Cx) -> Result<(Self, Self)> {
        pair(cx, SocketType::STREAM)
    }

    /// As [`TcpStream::read_next_request`](cokern::net::TcpStream::read_next_request).
    #[track_caller]
    pub fn read_next_request(&self, buffer: &mut [u8]) -> Result<usize> {
        self.0.read_next_request("UnixStream::read_next_request", buffer)
    }

    /// The address of this end.
    pub fn local_addr(&self) -> Result<SocketAddr> {
        ask_std(&self.0, |socket| socket.local_addr())
    }

    /// The address of the other end.
    pub fn peer_addr(&self) -> Result<SocketAddr> {
        ask_std(&self.0, |socket| socket.peer_addr())
    }
}

socket_methods!(UnixStream: read, write, stream, read_timeout, write_timeout, io_read, io_write);

/// A Unix datagram socket.
#[derive(Debug)]
pub struct UnixDatagram(Socket);

impl UnixDatagram {
    /// Binds to `path`, which must not exist, and stays when the socket is closed.
    pub fn bind(cx: &Cx, path: impl AsRef<Path>) -> Result<Self> {
        adopt_own(cx, blocking::UnixDatagram::bind(path)?)
    }

    /// A socket with no address, which can send.
    pub fn unbound(cx: &Cx) -> Result<Self> {
        adopt_own(cx, blocking::UnixDatagram::unbound()?)
    }

    /// Two sockets that are connected to each other.
    pub fn pair(cx: &Cx) -> Result<(Self, Self)> {
        pair(cx, SocketType::DGRAM)
    }

    /// Makes the socket at `path` the only one that it hears, and where [`send`](Self::send) sends.
    pub fn connect(&self, path: impl AsRef<Path>) -> Result<()> {
        ask_std(&self.0, |socket| socket.connect(path))
    }

    /// Blocks until a datagram arrives, and returns its length and sender. What does not fit in
    /// `buffer` is discarded.
    #[track_caller]
    pub fn recv_from(&self, buffer: &mut [u8]) -> Result<(usize, SocketAddr)> {
        self.0.transfer(Direction::Read, "UnixDatagram::recv_from", |_, cx, id, wait| {
            Descriptors::of(cx)?
                .when_ready(cx, id, Direction::Read, wait, |fd| receive_now(fd, buffer))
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
        let send =
            |fd: BorrowedFd<'_>| rustix::net::sendto(fd, data, SEND_FLAGS, &target).map_err(os);
        self.0.transfer(Direction::Write, "UnixDatagram::send_to", |_, cx, _, wait| {
            with_backoff(cx, wait, || Descriptors::slot_of(&self.0)?.with_fd(send))
        })
    }

    /// Sends one datagram to the [connected](Self::connect) peer. Blocks while there is no room.
    #[track_caller]
    pub fn send(&self, data: &[u8]) -> Result<usize> {
        self.0.transfer(Direction::Write, "UnixDatagram::send", |sockets, cx, id, wait| {
            sockets.send_to(cx, id, data, None, wait)
        })
    }

    /// [`recv_from`](Self::recv_from) [without a wait](cokern::net#without-waiting).
    pub fn try_recv_from(&self, buffer: &mut [u8]) -> Result<(usize, SocketAddr)> {
        self.0.try_transfer(Direction::Read, |_, cx, id| {
            try_now(&*Descriptors::of(cx)?.get(id)?, Direction::Read, |fd| receive_now(fd, buffer))
        })
    }

    /// [`recv`](Self::recv) [without a wait](cokern::net#without-waiting).
    pub fn try_recv(&self, buffer: &mut [u8]) -> Result<usize> {
        self.try_recv_from(buffer).map(|(length, _)| length)
    }

    /// [`send`](Self::send) [without a wait](cokern::net#without-waiting). There is no such form of
    /// [`send_to`](Self::send_to), since `writable` cannot tell whether another socket has room.
    pub fn try_send(&self, data: &[u8]) -> Result<usize> {
        self.0.try_transfer(Direction::Write, |sockets, cx, id| {
            sockets.try_send_to(cx, id, data, None)
        })
    }

    /// The address that it is bound to.
    pub fn local_addr(&self) -> Result<SocketAddr> {
        ask_std(&self.0, |socket| socket.local_addr())
    }

    /// The address that it is connected to.
    pub fn peer_addr(&self) -> Result<SocketAddr> {
        ask_std(&self.0, |socket| socket.peer_addr())
    }
}

socket_methods!(UnixDatagram: read_timeout, write_timeout);
