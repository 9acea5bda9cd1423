//! Unix stream sockets, and their listeners.

use std::os::unix::net::{self as blocking, SocketAddr};
use std::path::Path;

use cokern::kernel::Wait;
use cokern::machine::{LocalAddress, LocalKind};
use cokern::net::{Socket, SocketId, until_stopped};
use cokern::{Cx, Error, Result, socket_methods};
use rustix::net::SocketAddrUnix;
use socket2::{Domain, Type};

use super::common::{adopt_own, from_local, local_addr, pair, peer_addr, simulated, to_local};
use crate::backoff::with_backoff;
use crate::sys::{open_socket, os};
use crate::table::Table;

/// Without a `wait`, it does not park.
fn accept(cx: &Cx, id: SocketId, wait: Option<&Wait<'_>>) -> Result<(UnixStream, SocketAddr)> {
    let stream: UnixStream = match simulated(cx) {
        Some(local) => Socket::new(cx, local.accept(cx, id, wait)?).into(),
        None => adopt_own(cx, Table::of(cx)?.accept(cx, id, wait)?)?,
    };
    // On macOS and the BSDs this fails once the peer has closed, though its data is still there to read.
    let peer = stream.peer_addr().or_else(|_| from_local(LocalAddress::Unnamed))?;
    Ok((stream, peer))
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
        match simulated(cx) {
            Some(local) => {
                Ok(Self(Socket::new(cx, local.bind(LocalKind::Stream, &to_local(address))?)))
            }
            None => adopt_own(cx, blocking::UnixListener::bind_addr(address)?),
        }
    }

    /// Blocks until a peer connects, and returns the connection and the peer's address. A drain
    /// closes it, as it does a [`TcpListener`](cokern::net::TcpListener::accept).
    #[track_caller]
    pub fn accept(&self) -> Result<(UnixStream, SocketAddr)> {
        self.0
            .accept(Wait::new("UnixListener::accept"), |_, cx, id, wait| accept(cx, id, Some(wait)))
    }

    /// [`accept`](Self::accept) [without a wait](cokern::net#without-waiting).
    pub fn try_accept(&self) -> Result<(UnixStream, SocketAddr)> {
        self.0.try_accept(|_, cx, id| accept(cx, id, None))
    }

    /// Calls [`accept`](Self::accept) again and again. An error that every later call would repeat,
    /// such as a cancellation, is the last item. A drain ends it without an error.
    pub fn incoming(&self) -> impl Iterator<Item = Result<UnixStream>> {
        until_stopped(self.0.cx(), || self.accept().map(|(stream, _)| stream))
    }

    /// The address that it is bound to.
    pub fn local_addr(&self) -> Result<SocketAddr> {
        local_addr(&self.0)
    }
}

socket_methods!(UnixListener:);

/// A Unix stream socket. It and references to it implement `Read` and `Write`.
#[derive(Debug)]
pub struct UnixStream(Socket);

impl UnixStream {
    /// Connects to the listener at `path`. While its backlog is full, Linux makes that wait, and other
    /// systems refuse it.
    #[track_caller]
    pub fn connect(cx: &Cx, path: impl AsRef<Path>) -> Result<Self> {
        Self::connect_addr(cx, &SocketAddr::from_pathname(path)?)
    }

    /// [`connect`](Self::connect) to a path or an abstract name.
    #[track_caller]
    pub fn connect_addr(cx: &Cx, address: &SocketAddr) -> Result<Self> {
        cx.checkpoint("UnixStream::connect")?;
        if let Some(local) = simulated(cx) {
            return Ok(Self(Socket::new(cx, local.connect(&to_local(address))?)));
        }
        let address = match to_local(address) {
            LocalAddress::Path(path) => SocketAddrUnix::new(path).map_err(os)?,
            #[cfg(target_os = "linux")]
            LocalAddress::Abstract(name) => SocketAddrUnix::new_abstract_name(&name).map_err(os)?,
            _ => return Err(Error::InvalidInput),
        };
        let fd = open_socket(Domain::UNIX, Type::STREAM)?;
        let wait = Wait::new("UnixStream::connect");
        with_backoff(cx, &wait, || rustix::net::connect(&fd, &address).map_err(os))?;
        adopt_own(cx, fd)
    }

    /// Two streams that are connected to each other.
    pub fn pair(cx: &Cx) -> Result<(Self, Self)> {
        pair(cx, LocalKind::Stream)
    }

    /// As [`TcpStream::read_next_request`](cokern::net::TcpStream::read_next_request).
    #[track_caller]
    pub fn read_next_request(&self, buffer: &mut [u8]) -> Result<usize> {
        self.0.read_next_request("UnixStream::read_next_request", buffer)
    }

    /// The address of this end.
    pub fn local_addr(&self) -> Result<SocketAddr> {
        local_addr(&self.0)
    }

    /// The address of the other end.
    pub fn peer_addr(&self) -> Result<SocketAddr> {
        peer_addr(&self.0)
    }
}

socket_methods!(UnixStream: read, write, stream, read_timeout, write_timeout, io_read, io_write);
