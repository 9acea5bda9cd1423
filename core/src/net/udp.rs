//! UDP sockets.

use core::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use super::address::try_each;
use super::methods::option_methods;
use super::{BindOptions, Direction, Multicast, Socket, ToSocketAddrs};
use crate::base::Result;
use crate::kernel::{Cx, Wait};
use crate::socket_methods;

/// A UDP socket.
///
/// Its calls fail as [any socket call](super#errors). One that is cancelled or times out has
/// neither sent nor taken a datagram.
#[derive(Debug)]
pub struct UdpSocket(Socket);

impl UdpSocket {
    /// Binds to the first of the addresses that can be bound. Port 0 picks a free one. Only a host
    /// name makes it block, or need a task.
    #[track_caller]
    pub fn bind(cx: &Cx, address: impl ToSocketAddrs) -> Result<Self> {
        Self::bind_with(cx, address, &BindOptions::default())
    }

    /// [`bind`](Self::bind) with options.
    #[track_caller]
    pub fn bind_with(cx: &Cx, address: impl ToSocketAddrs, options: &BindOptions) -> Result<Self> {
        cx.scheduler().check_attached()?;
        let id = try_each(cx, address, |address| cx.sockets()?.bind_udp(cx, address, options))?;
        Ok(Self(Socket::new(cx, id)))
    }

    /// Makes `peer` the only sender that it hears, and where [`send`](Self::send) sends.
    #[track_caller]
    pub fn connect(&self, peer: impl ToSocketAddrs) -> Result<()> {
        try_each(self.0.cx(), peer, |peer| {
            self.0.control(|sockets, cx, id| sockets.connect_udp(cx, id, peer))
        })
    }

    /// The address that it is [connected](Self::connect) to.
    pub fn peer_addr(&self) -> Result<SocketAddr> {
        self.0.control(|sockets, cx, id| sockets.peer_addr(cx, id))
    }

    /// Blocks until a datagram arrives, and returns its length and sender. What does not fit in
    /// `buffer` is discarded.
    #[track_caller]
    pub fn recv_from(&self, buffer: &mut [u8]) -> Result<(usize, SocketAddr)> {
        self.0.transfer(Direction::Read, "UdpSocket::recv_from", |sockets, cx, id, wait| {
            sockets.recv_from(cx, id, buffer, wait)
        })
    }

    /// As [`recv_from`](Self::recv_from), but the datagram stays to be received again.
    #[track_caller]
    pub fn peek_from(&self, buffer: &mut [u8]) -> Result<(usize, SocketAddr)> {
        self.0.transfer(Direction::Read, "UdpSocket::peek_from", |sockets, cx, id, wait| {
            sockets.peek_from(cx, id, buffer, wait)
        })
    }

    /// [`recv_from`](Self::recv_from) without the sender.
    #[track_caller]
    pub fn recv(&self, buffer: &mut [u8]) -> Result<usize> {
        self.recv_from(buffer).map(|(length, _)| length)
    }

    /// [`peek_from`](Self::peek_from) without the sender.
    #[track_caller]
    pub fn peek(&self, buffer: &mut [u8]) -> Result<usize> {
        self.peek_from(buffer).map(|(length, _)| length)
    }

    /// Sends one datagram to the first of the addresses that takes it. Blocks while there is no room.
    /// The write timeout starts after any lookup of a name.
    #[track_caller]
    pub fn send_to(&self, data: &[u8], target: impl ToSocketAddrs) -> Result<usize> {
        let wait = Wait::new("UdpSocket::send_to");
        self.0.begin(Direction::Write, wait.operation())?;
        // A name is looked up before the turn is taken, so that it holds up no other sender.
        try_each(self.0.cx(), target, |target| {
            self.0.in_turn(Direction::Write, wait, |sockets, cx, id, wait| {
                sockets.send_to(cx, id, data, Some(target), wait)
            })
        })
    }

    /// Sends one datagram to the [connected](Self::connect) peer. Blocks while there is no room.
    #[track_caller]
    pub fn send(&self, data: &[u8]) -> Result<usize> {
        self.0.transfer(Direction::Write, "UdpSocket::send", |sockets, cx, id, wait| {
            sockets.send_to(cx, id, data, None, wait)
        })
    }

    /// [`recv_from`](Self::recv_from) [without a wait](super#without-waiting).
    pub fn try_recv_from(&self, buffer: &mut [u8]) -> Result<(usize, SocketAddr)> {
        self.0
            .try_transfer(Direction::Read, |sockets, cx, id| sockets.try_recv_from(cx, id, buffer))
    }

    /// [`recv`](Self::recv) [without a wait](super#without-waiting).
    pub fn try_recv(&self, buffer: &mut [u8]) -> Result<usize> {
        self.try_recv_from(buffer).map(|(length, _)| length)
    }

    /// [`send_to`](Self::send_to) [without a wait](super#without-waiting), and so without host names.
    pub fn try_send_to(&self, data: &[u8], target: SocketAddr) -> Result<usize> {
        self.0.try_transfer(Direction::Write, |sockets, cx, id| {
            sockets.try_send_to(cx, id, data, Some(target))
        })
    }

    /// [`send`](Self::send) [without a wait](super#without-waiting).
    pub fn try_send(&self, data: &[u8]) -> Result<usize> {
        self.0.try_transfer(Direction::Write, |sockets, cx, id| {
            sockets.try_send_to(cx, id, data, None)
        })
    }

    /// Joins `group` on the interface with that address, or on any if it is unspecified.
    pub fn join_multicast_v4(&self, group: &Ipv4Addr, interface: &Ipv4Addr) -> Result<()> {
        self.set_membership(Multicast::V4(*group, *interface), true)
    }

    /// Undoes [`join_multicast_v4`](Self::join_multicast_v4).
    pub fn leave_multicast_v4(&self, group: &Ipv4Addr, interface: &Ipv4Addr) -> Result<()> {
        self.set_membership(Multicast::V4(*group, *interface), false)
    }

    /// Joins `group` on the interface with that index, or on any if it is zero.
    pub fn join_multicast_v6(&self, group: &Ipv6Addr, interface: u32) -> Result<()> {
        self.set_membership(Multicast::V6(*group, interface), true)
    }

    /// Undoes [`join_multicast_v6`](Self::join_multicast_v6).
    pub fn leave_multicast_v6(&self, group: &Ipv6Addr, interface: u32) -> Result<()> {
        self.set_membership(Multicast::V6(*group, interface), false)
    }

    fn set_membership(&self, group: Multicast, member: bool) -> Result<()> {
        self.0.control(|sockets, cx, id| sockets.set_membership(cx, id, group, member))
    }
}

socket_methods!(UdpSocket: read_timeout, write_timeout);
option_methods! { UdpSocket:
    Broadcast broadcast set_broadcast bool,
    Ttl ttl set_ttl u32,
    MulticastTtl multicast_ttl set_multicast_ttl u32,
    MulticastLoop multicast_loop set_multicast_loop bool,
    RecvBufferSize recv_buffer_size set_recv_buffer_size usize,
    SendBufferSize send_buffer_size set_send_buffer_size usize,
}
