//! One host's view of the network, as an implementation of `Sockets`.

use std::cell::{Cell, RefCell, RefMut};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use cokern::kernel::Wait;
use cokern::net::{BindOptions, Direction, Readiness, Shutdown, SocketId, SocketOption, Sockets};
use cokern::{Cx, Error, Result};

use super::{Network, Protocol, ipv4_of, ipv6_of};
use crate::simulation::disk::HostDevices;

/// How long Linux tries to connect by default.
const CONNECT_TIME: Duration = Duration::from_secs(127);

pub(crate) struct Interface {
    network: Rc<RefCell<Network>>,
    pub(super) devices: Rc<HostDevices>,
    pub(super) node: usize,
    /// The process has died. Its tasks run on once the run is over, and must then change nothing.
    is_closed: Cell<bool>,
}

pub(super) fn id_of(index: usize) -> SocketId {
    SocketId::new(index as u32, 0)
}

impl Network {
    #[inline]
    fn read_stream(&mut self, id: usize, buffer: &mut [u8], take: bool) -> Poll<Result<usize>> {
        match self.sockets[id].protocol {
            Protocol::Local => self.read_local(id, buffer, take).map_ok(|(count, _)| count),
            _ => self.read(id, buffer, take),
        }
    }

    /// Writes to a stream, or sends a datagram to `target` or else to the peer.
    #[inline]
    fn send(&mut self, id: usize, data: &[u8], target: Option<SocketAddr>) -> Poll<Result<usize>> {
        match self.sockets[id].protocol {
            Protocol::Tcp => self.write(id, data),
            Protocol::Udp => Poll::Ready(self.send_to(id, data, target)),
            Protocol::Local => self.write_local(id, data, None),
        }
    }
}

impl Interface {
    pub(crate) fn new(network: Rc<RefCell<Network>>, devices: Rc<HostDevices>) -> Self {
        Self { network, node: devices.host, devices, is_closed: Cell::new(false) }
    }

    /// Refuses further calls.
    pub(crate) fn close_all(&self) {
        self.is_closed.set(true);
    }

    #[inline]
    pub(super) fn network(&self) -> Result<RefMut<'_, Network>> {
        if self.is_closed.get() { Err(Error::Cancelled) } else { Ok(self.network.borrow_mut()) }
    }

    #[inline]
    pub(super) fn with<T>(
        &self,
        id: SocketId,
        call: impl FnOnce(&mut Network, usize) -> Result<T>,
    ) -> Result<T> {
        let (network, id) = (&mut *self.network()?, id.index() as usize);
        match network.sockets.get(id) {
            Some(socket) if socket.open && socket.node == self.node => call(network, id),
            _ => Err(Error::Closed),
        }
    }

    /// Repeats `call` until it is ready. After a cancellation or a timeout it tries once more, and
    /// without a `wait` it tries only once.
    #[inline]
    pub(super) fn block<T>(
        &self,
        cx: &Cx,
        id: SocketId,
        direction: Direction,
        wait: Option<&Wait<'_>>,
        mut call: impl FnMut(&mut Network, usize) -> Poll<Result<T>>,
    ) -> Result<T> {
        let mut waited = Ok(());
        let outcome = loop {
            let attempt = self.with(id, |network, id| match call(network, id) {
                Poll::Ready(outcome) => outcome.map(Ok),
                Poll::Pending => waited.map(|()| Err(network.sockets[id].waiters.clone())),
            });
            match (attempt, wait) {
                (Ok(Ok(value)), _) => break Ok(value),
                (Ok(Err(waiters)), Some(wait)) => waited = waiters.of(direction).wait(cx, wait),
                (Ok(Err(_)), None) => return Err(Error::WouldBlock),
                (Err(error), _) => break Err(error),
            }
        };
        outcome.inspect_err(|error| self.record(*error))
    }

    /// Sends. The host may stop at random, before or after, and the task then goes no further.
    #[inline]
    fn transmit(
        &self,
        cx: &Cx,
        id: SocketId,
        data: &[u8],
        target: Option<SocketAddr>,
        wait: Option<&Wait<'_>>,
    ) -> Result<usize> {
        let world = &self.devices.world;
        let meet_outage = || world.meet_outage(cx, wait.unwrap_or(&Wait::new("try_write")));
        if !self.is_closed.get() && world.pauses(self.node) {
            meet_outage();
        }
        let sent = self
            .block(cx, id, Direction::Write, wait, |network, id| network.send(id, data, target));
        meet_outage();
        sent
    }

    #[cold]
    pub(super) fn record(&self, error: Error) {
        self.devices.world.journal(|journal| journal.failed(error));
    }
}

impl Sockets for Interface {
    fn listen(&self, _: &Cx, address: SocketAddr, options: &BindOptions) -> Result<SocketId> {
        self.network()?.bind(self.node, Protocol::Tcp, address, options).map(id_of)
    }

    fn accept(&self, cx: &Cx, id: SocketId, wait: &Wait<'_>) -> Result<(SocketId, SocketAddr)> {
        let (accepted, peer) = self.block(cx, id, Direction::Read, Some(wait), Network::accept)?;
        Ok((id_of(accepted), peer))
    }

    fn connect(&self, cx: &Cx, address: SocketAddr, wait: &Wait<'_>) -> Result<SocketId> {
        let id = id_of(self.network()?.start_connect(self.node, address)?);
        let wait = wait.until(cx.now() + CONNECT_TIME);
        match self.block(cx, id, Direction::Write, Some(&wait), Network::finish_connect) {
            Ok(()) => Ok(id),
            Err(error) => {
                self.close(cx, id);
                Err(if error == Error::TimedOut { Error::ConnectionTimedOut } else { error })
            }
        }
    }

    fn recv(&self, cx: &Cx, id: SocketId, buffer: &mut [u8], wait: &Wait<'_>) -> Result<usize> {
        self.block(cx, id, Direction::Read, Some(wait), |network, id| {
            network.read_stream(id, buffer, true)
        })
    }

    fn peek(&self, cx: &Cx, id: SocketId, buffer: &mut [u8], wait: &Wait<'_>) -> Result<usize> {
        self.block(cx, id, Direction::Read, Some(wait), |network, id| {
            network.read_stream(id, buffer, false)
        })
    }

    fn send(&self, cx: &Cx, id: SocketId, data: &[u8], wait: &Wait<'_>) -> Result<usize> {
        self.transmit(cx, id, data, None, Some(wait))
    }

    fn shutdown(&self, _: &Cx, id: SocketId, how: Shutdown) -> Result<()> {
        self.with(id, |network, id| {
            if network.sockets[id].protocol != Protocol::Local {
                return network.shutdown(id, how);
            }
            network.shutdown_local(id, how);
            Ok(())
        })
    }

    fn close(&self, _: &Cx, id: SocketId) {
        _ = self.with(id, |network, id| {
            network.close(id, false);
            Ok(())
        });
    }

    fn local_addr(&self, _: &Cx, id: SocketId) -> Result<SocketAddr> {
        self.with(id, |network, id| Ok(network.as_seen_by(id, network.sockets[id].local)))
    }

    fn peer_addr(&self, _: &Cx, id: SocketId) -> Result<SocketAddr> {
        self.with(id, |network, id| {
            let socket = &network.sockets[id];
            let peer =
                socket.peer.filter(|_| !socket.stream.is_over()).ok_or(Error::NotConnected)?;
            Ok(network.as_seen_by(id, peer))
        })
    }

    fn bind_udp(&self, _: &Cx, address: SocketAddr, options: &BindOptions) -> Result<SocketId> {
        self.network()?.bind(self.node, Protocol::Udp, address, options).map(id_of)
    }

    fn connect_udp(&self, _: &Cx, id: SocketId, peer: SocketAddr) -> Result<()> {
        self.with(id, |network, id| network.connect_udp(id, peer))
    }

    fn recv_from(
        &self,
        cx: &Cx,
        id: SocketId,
        buffer: &mut [u8],
        wait: &Wait<'_>,
    ) -> Result<(usize, SocketAddr)> {
        self.block(cx, id, Direction::Read, Some(wait), |network, id| {
            network.recv_from(id, buffer, true)
        })
    }

    fn peek_from(
        &self,
        cx: &Cx,
        id: SocketId,
        buffer: &mut [u8],
        wait: &Wait<'_>,
    ) -> Result<(usize, SocketAddr)> {
        self.block(cx, id, Direction::Read, Some(wait), |network, id| {
            network.recv_from(id, buffer, false)
        })
    }

    fn send_to(
        &self,
        cx: &Cx,
        id: SocketId,
        data: &[u8],
        target: Option<SocketAddr>,
        wait: &Wait<'_>,
    ) -> Result<usize> {
        let is_by_name = self.devices.world.state.borrow().is_call_by_name();
        let target = match target {
            Some(target) if is_by_name => {
                Some(self.with(id, |network, id| Ok(network.suitable_address(id, target)))?)
            }
            other => other,
        };
        self.transmit(cx, id, data, target, Some(wait))
    }

    fn readiness(
        &self,
        _: &Cx,
        id: SocketId,
        direction: Direction,
        _: bool,
    ) -> Result<Readiness<'_>> {
        self.with(id, |network, id| {
            if network.is_ready(id, direction) {
                return Ok(Readiness::ready());
            }
            let queue = network.sockets[id].selects[direction as usize].get_or_init(Rc::default);
            Ok(Readiness::pending_shared(Rc::clone(queue)))
        })
    }

    fn try_accept(&self, cx: &Cx, id: SocketId) -> Result<(SocketId, SocketAddr)> {
        self.block(cx, id, Direction::Read, None, Network::accept)
            .map(|(accepted, peer)| (id_of(accepted), peer))
    }

    fn try_recv(&self, cx: &Cx, id: SocketId, buffer: &mut [u8]) -> Result<usize> {
        self.block(cx, id, Direction::Read, None, |network, id| {
            network.read_stream(id, buffer, true)
        })
    }

    fn try_send(&self, cx: &Cx, id: SocketId, data: &[u8]) -> Result<usize> {
        self.transmit(cx, id, data, None, None)
    }

    fn try_recv_from(
        &self,
        cx: &Cx,
        id: SocketId,
        buffer: &mut [u8],
    ) -> Result<(usize, SocketAddr)> {
        self.block(cx, id, Direction::Read, None, |network, id| network.recv_from(id, buffer, true))
    }

    fn try_send_to(
        &self,
        cx: &Cx,
        id: SocketId,
        data: &[u8],
        target: Option<SocketAddr>,
    ) -> Result<usize> {
        self.transmit(cx, id, data, target, None)
    }

    fn option(&self, _: &Cx, id: SocketId, option: SocketOption) -> Result<u32> {
        self.with(id, |network, id| Ok(network.option(id, option)))
    }

    fn set_option(&self, _: &Cx, id: SocketId, option: SocketOption, value: u32) -> Result<()> {
        self.with(id, |network, id| network.set_option(id, option, value))
    }

    fn resolve(
        &self,
        _: &Cx,
        host: &str,
        found: &mut dyn FnMut(IpAddr),
        _: &Wait<'_>,
    ) -> Result<()> {
        let world = &self.devices.world;
        let addresses = match world.hosts.borrow().find(host) {
            Some(node) => [ipv4_of(node), ipv6_of(node)],
            None if host == "localhost" => [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()],
            None => return Err(Error::HostNotFound),
        };
        // `connect` and `send_to` get one, so that they fail once. They turn to the other if need be.
        let state = world.state.borrow();
        let count = if state.is_call_by_name() || state.has_version_1_rules { 1 } else { 2 };
        drop(state);
        addresses.into_iter().take(count).for_each(found);
        Ok(())
    }
}
