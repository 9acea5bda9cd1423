//! UDP.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::task::Poll;

use cokern::net::{Direction, SocketOption};
use cokern::{Error, Instant, Result};

use super::wire::{Packet, Path};
use super::{Network, Protocol};
use crate::simulation::choice::Kind;

const LARGEST_DATAGRAM: usize = 65_507;
/// Linux's `EMSGSIZE`.
const TOO_LARGE: Error = Error::Os(90);
/// Linux's `EDESTADDRREQ`.
const NO_TARGET: Error = Error::Os(89);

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
}

impl Network {
    pub(super) fn connect_udp(&mut self, id: usize, mut peer: SocketAddr) -> Result<()> {
        let (_, ip) = self.route(self.sockets[id].node, &mut peer)?;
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
            return Err(TOO_LARGE);
        }
        socket.error.take().map_or(Ok(()), Err)?;
        let (to, ip) = self.route(node, &mut target)?;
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
        let (path, faults) = (self.path_with_faults(node, to), self.settings.faults);
        if self.is_blocked(path) {
            self.world.journal(|journal| journal.describe("(partitioned)"));
        } else if self.fault(path, Kind::Loss, faults.loss, 1).is_some() {
            self.world.journal(|journal| journal.remark("lost"));
        } else if !self.crashes_first(path) {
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
            return self.world.event("drop", None, || self.name_of(target) + " has no room");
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
        Poll::Ready(Ok((count, source)))
    }
}
