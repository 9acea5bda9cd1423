//! UDP.

use std::collections::VecDeque;
use std::net::{IpAddr, SocketAddr};
use std::task::Poll;

use cokern::net::{Direction, SocketOption};
use cokern::{Error, Instant, Result};

use super::wire::{Packet, Path};
use super::{Network, Protocol, Socket};
use crate::simulation::choice::Kind;
use crate::simulation::os_errors::{
    MESSAGE_TOO_LARGE, NETWORK_UNREACHABLE, NO_TARGET, WRONG_ADDRESS_FAMILY,
};
use crate::simulation::world::By;

const LARGEST_DATAGRAM: usize = 65_507;

#[derive(Clone)]
pub(super) struct Datagram {
    from: usize,
    source: SocketAddr,
    target: SocketAddr,
    bytes: Box<[u8]>,
}

#[derive(Default)]
pub(super) struct Inbox {
    queue: VecDeque<(SocketAddr, Box<[u8]>)>,
    bytes: usize,
}

impl Inbox {
    pub(super) fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    pub(super) fn next_length(&self) -> usize {
        self.queue.front().map_or(0, |(_, bytes)| bytes.len())
    }
}

impl Network {
    fn has_only_ipv6(&self, id: usize) -> bool {
        let Socket { is_ipv6, local, bind_options, .. } = &self.sockets[id];
        *is_ipv6
            && (bind_options.only_v6 == Some(true)
                || local.is_ipv6() && !local.ip().is_unspecified())
    }

    /// [`Network::route`] from a socket, which may not speak the target's version of IP.
    fn route_from(&self, id: usize, target: &mut SocketAddr) -> Result<(usize, IpAddr)> {
        if target.is_ipv6() && !self.sockets[id].is_ipv6 {
            return Err(WRONG_ADDRESS_FAMILY);
        }
        let route = self.route(self.sockets[id].node, target)?;
        if target.is_ipv4() && self.has_only_ipv6(id) {
            Err(NETWORK_UNREACHABLE)
        } else {
            Ok(route)
        }
    }

    /// The address of a host name that suits socket `id`, given its IPv4 one.
    pub(super) fn suitable_address(&self, id: usize, address: SocketAddr) -> SocketAddr {
        if self.has_only_ipv6(id) { self.ipv6_twin(address) } else { address }
    }

    pub(super) fn connect_udp(&mut self, id: usize, mut peer: SocketAddr) -> Result<()> {
        let (_, ip) = self.route_from(id, &mut peer)?;
        let socket = &mut self.sockets[id];
        if socket.local.ip().is_unspecified() {
            socket.local.set_ip(ip);
        }
        socket.peer = Some(peer);
        Ok(())
    }

    pub(super) fn send_to(
        &mut self,
        id: usize,
        data: &[u8],
        target: Option<SocketAddr>,
    ) -> Result<usize> {
        let socket = &mut self.sockets[id];
        let (node, local) = (socket.node, socket.local);
        let mut target = target.or(socket.peer).ok_or(NO_TARGET)?;
        if data.len() > LARGEST_DATAGRAM {
            return Err(MESSAGE_TOO_LARGE);
        }
        socket.error.take().map_or(Ok(()), Err)?;
        let (to, ip) = self.route_from(id, &mut target)?;
        if target.port() == 0 || local.ip().is_loopback() && to != node {
            return Err(Error::InvalidInput);
        }
        self.world.journal(|journal| {
            journal.describe(self.name_of(target));
            journal.moved(data);
        });
        let source = if local.ip().is_unspecified() { (ip, local.port()).into() } else { local };
        let packet =
            Packet::Datagram(Box::new(Datagram { from: id, source, target, bytes: data.into() }));
        let (path, faults) = (self.path_with_faults(node, to), self.world.faults.get());
        if self.cuts.blocks(node, to) {
            self.world.journal(|journal| journal.describe("(partitioned)"));
        } else if self.fault(path, Kind::Loss, faults.loss, 1).is_some() {
            self.world.journal(|journal| journal.remark("lost"));
        } else if !self.dies_first(path) {
            if self.fault(path, Kind::Duplication, faults.duplication, 1).is_some() {
                self.world.journal(|journal| journal.remark("duplicated"));
                self.send_after(Instant::ZERO, self.path(node, to), packet.clone());
            }
            self.send_after(Instant::ZERO, path, packet);
        }
        Ok(data.len())
    }

    pub(super) fn datagram_arrives(&mut self, back: Path, datagram: Datagram) {
        let Datagram { from, source, target, bytes } = datagram;
        let Some(id) = self.receiver(back.from, Protocol::Udp, source, target) else {
            if self.sockets[from].peer == Some(target) {
                self.send_after(Instant::ZERO, back, Packet::Unreachable { to: from });
            }
            return;
        };
        let capacity = self.option(id, SocketOption::RecvBufferSize) as usize;
        let socket = &mut self.sockets[id];
        if socket.datagrams.bytes > capacity {
            let text = || self.name_of(target) + " has no room";
            return self.world.event("drop", By::Network, |step| step.describe(text()));
        }
        socket.datagrams.bytes += bytes.len();
        socket.datagrams.queue.push_back((source, bytes));
        socket.wake(Direction::Read);
    }

    pub(super) fn port_unreachable(&mut self, id: usize) {
        self.sockets[id].error = Some(Error::ConnectionRefused);
        self.sockets[id].wake(Direction::Read);
    }

    pub(super) fn recv_from(
        &mut self,
        id: usize,
        buffer: &mut [u8],
        take: bool,
    ) -> Poll<Result<(usize, SocketAddr)>> {
        let socket = &mut self.sockets[id];
        socket.error.take().map_or(Ok(()), Err)?;
        let Some((source, bytes)) = socket.datagrams.queue.front() else { return Poll::Pending };
        let (source, count) = (*source, bytes.len().min(buffer.len()));
        buffer[..count].copy_from_slice(&bytes[..count]);
        if take {
            socket.datagrams.bytes -= bytes.len();
            socket.datagrams.queue.pop_front();
        }
        self.world.journal(|journal| {
            journal.describe(self.name_of(source));
            journal.moved(&buffer[..count]);
        });
        Poll::Ready(Ok((count, self.as_seen_by(id, source))))
    }
}
