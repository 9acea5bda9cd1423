//! The settings of sockets.

use core::net::{Ipv4Addr, Ipv6Addr};

/// Which directions of a stream to end. With `std`, `std::net::Shutdown` converts into it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Shutdown {
    /// Reads no longer wait.
    Read,
    /// The peer reads to the end of the stream, and writes fail.
    Write,
    /// Both.
    Both,
}

#[cfg(feature = "std")]
impl From<std::net::Shutdown> for Shutdown {
    fn from(how: std::net::Shutdown) -> Self {
        match how {
            std::net::Shutdown::Read => Self::Read,
            std::net::Shutdown::Write => Self::Write,
            std::net::Shutdown::Both => Self::Both,
        }
    }
}

/// What has to be settled before a socket is bound. Start from `default()`, and set the fields.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct BindOptions {
    /// Shares the port, and its traffic, with other sockets that ask the same (`SO_REUSEPORT`).
    pub reuse_port: bool,
    /// Whether an IPv6 socket refuses IPv4 peers. `None` leaves it to the backend.
    pub only_v6: Option<bool>,
    /// How many connections may wait to be accepted. `None` is as many as the backend allows.
    pub backlog: Option<u32>,
}

/// A setting of an open socket, as [`Sockets`](super::Sockets) sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum SocketOption {
    /// Flag: small writes are sent at once (`TCP_NODELAY`).
    NoDelay,
    /// Flag: an idle connection is probed (`SO_KEEPALIVE`).
    KeepAlive,
    /// Flag: closing discards what is unsent, and resets the connection (`SO_LINGER` of zero).
    ResetOnClose,
    /// Flag: datagrams may go to a broadcast address (`SO_BROADCAST`).
    Broadcast,
    /// How many hops a packet may take.
    Ttl,
    /// How many hops a multicast packet may take.
    MulticastTtl,
    /// Flag: multicast packets also reach the host that sends them.
    MulticastLoop,
    /// The size of the receive buffer in bytes (`SO_RCVBUF`).
    RecvBufferSize,
    /// The size of the send buffer in bytes (`SO_SNDBUF`).
    SendBufferSize,
    /// How many bytes that were written the peer has yet to acknowledge (`SIOCOUTQ`). It cannot be set.
    Unacknowledged,
}

/// A multicast group, and the interface on which to hear it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Multicast {
    /// The group, and the interface's address; unspecified for any.
    V4(Ipv4Addr, Ipv4Addr),
    /// The group, and the interface's index; zero for any.
    V6(Ipv6Addr, u32),
}
