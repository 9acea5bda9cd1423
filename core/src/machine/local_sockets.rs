//! The pipes and Unix sockets of a simulated process.

use std::path::PathBuf;
use std::vec::Vec;

use crate::base::Result;
use crate::kernel::{Cx, Wait};
use crate::net::SocketId;

/// What a local socket carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum LocalKind {
    /// Bytes, from the second of a pair to the first.
    Pipe,
    /// Bytes, both ways.
    Stream,
    /// Messages.
    Datagram,
}

/// The address of a Unix socket.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum LocalAddress {
    /// None.
    #[default]
    Unnamed,
    /// A file.
    Path(PathBuf),
    /// A name in Linux's abstract namespace.
    Abstract(Vec<u8>),
}

/// What [`Sockets`](crate::net::Sockets) lacks for local sockets. The ids are of the same table, and
/// its contract holds. A call without a `wait` fails with `WouldBlock` where it would park.
#[allow(clippy::missing_errors_doc)]
pub trait LocalSockets {
    /// Opens two sockets that are connected to each other.
    fn pair(&self, kind: LocalKind) -> Result<[SocketId; 2]>;

    /// Opens a listener for streams, or a datagram socket.
    fn bind(&self, kind: LocalKind, address: &LocalAddress) -> Result<SocketId>;

    /// Opens a stream to a listener.
    fn connect(&self, address: &LocalAddress) -> Result<SocketId>;

    /// Gives a datagram socket its only peer.
    fn connect_datagram(&self, id: SocketId, peer: &LocalAddress) -> Result<()>;

    /// Takes a listener's next connection.
    fn accept(&self, cx: &Cx, id: SocketId, wait: Option<&Wait<'_>>) -> Result<SocketId>;

    /// The address that a socket is bound to.
    fn local_address(&self, id: SocketId) -> Result<LocalAddress>;

    /// The address that a socket is connected to.
    fn peer_address(&self, id: SocketId) -> Result<LocalAddress>;

    /// Receives one datagram, and says where it comes from.
    fn recv_from(
        &self,
        cx: &Cx,
        id: SocketId,
        buffer: &mut [u8],
        wait: Option<&Wait<'_>>,
    ) -> Result<(usize, LocalAddress)>;

    /// Sends one datagram to `target`.
    fn send_to(
        &self,
        cx: &Cx,
        id: SocketId,
        data: &[u8],
        target: &LocalAddress,
        wait: &Wait<'_>,
    ) -> Result<usize>;
}
