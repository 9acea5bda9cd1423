//! One host's view of the network, as an implementation of `Sockets`.

use std::cell::{Cell, RefCell, RefMut};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use cokern::kernel::Wait;
use cokern::net::{BindOptions, Direction, Readiness, Shutdown, SocketId, SocketOption, Sockets};
use cokern::{Cx, Error, Result};

use super::{Network, Protocol, address_of};

/// How long Linux tries to connect by default.
const CONNECT_TIME: Duration = Duration::from_secs(127);

pub(crate) struct Interface {
    pub(crate) network: Rc<RefCell<Network>>,
    pub(crate) node: usize,
    /// Its tasks still run to their end after a crash, but their socket calls fail.
    pub(crate) crashed: Cell<bool>,
}

fn id_of(index: usize) -> SocketId {
    SocketId::new(index as u32, 0)
}

impl Interface {
    fn network(&self) -> Result<RefMut<'_, Network>> {
        if self.crashed.get() { Err(Error::Cancelled) } else { Ok(self.network.borrow_mut()) }
    }

    fn with<T>(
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

    /// Repeats `call` until it is ready. After a cancellation or a timeout it tries once more.
    fn block<T>(
        &self,
        cx: &Cx,
        id: SocketId,
        direction: Direction,
        wait: &Wait<'_>,
        mut call: impl FnMut(&mut Network, usize) -> Poll<Result<T>>,
    ) -> Result<T> {
        let mut waited = Ok(());
        let outcome = loop {
            let attempt = self.with(id, |network, id| match call(network, id) {
                Poll::Ready(outcome) => outcome.map(Ok),
                Poll::Pending => waited.map(|()| Err(network.sockets[id].waiters.clone())),
            });
            match attempt {
                Ok(Ok(value)) => break Ok(value),
                Ok(Err(waiters)) => waited = waiters.of(direction).wait(cx, wait),
                Err(error) => break Err(error),
            }
        };
        outcome.inspect_err(|error| self.record(*error))
    }

    /// Makes `call` once.
    fn attempt<T>(
        &self,
        id: SocketId,
        call: impl FnOnce(&mut Network, usize) -> Poll<Result<T>>,
    ) -> Result<T> {
        match self.with(id, |network, id| Ok(call(network, id)))? {
            Poll::Ready(outcome) => outcome.inspect_err(|error| self.record(*error)),
            Poll::Pending => Err(Error::WouldBlock),
        }
    }

    fn record(&self, error: Error) {
        if let Ok(network) = self.network() {
            network.world.journal(|journal| journal.describe(format_args!("fails: {error:?}")));
        }
    }
}

impl Sockets for Interface {
    fn listen(&self, _: &Cx, address: SocketAddr, options: &BindOptions) -> Result<SocketId> {
        self.network()?.bind(self.node, Protocol::Tcp, address, options).map(id_of)
    }

    fn accept(&self, cx: &Cx, id: SocketId, wait: &Wait<'_>) -> Result<(SocketId, SocketAddr)> {
        let (accepted, peer) = self.block(cx, id, Direction::Read, wait, Network::accept)?;
        Ok((id_of(accepted), peer))
    }

    fn connect(&self, cx: &Cx, address: SocketAddr, wait: &Wait<'_>) -> Result<SocketId> {
        let id = id_of(self.network()?.start_connect(self.node, address)?);
        let wait = wait.until(cx.now() + CONNECT_TIME);
        match self.block(cx, id, Direction::Write, &wait, Network::finish_connect) {
            Ok(()) => Ok(id),
            Err(error) => {
                self.close(cx, id);
                Err(if error == Error::TimedOut { Error::ConnectionTimedOut } else { error })
            }
        }
    }

    fn recv(&self, cx: &Cx, id: SocketId, buffer: &mut [u8], wait: &Wait<'_>) -> Result<usize> {
        self.block(cx, id, Direction::Read, wait, |network, id| network.read(id, buffer, true))
    }

    fn peek(&self, cx: &Cx, id: SocketId, buffer: &mut [u8], wait: &Wait<'_>) -> Result<usize> {
        self.block(cx, id, Direction::Read, wait, |network, id| network.read(id, buffer, false))
    }

    fn send(&self, cx: &Cx, id: SocketId, data: &[u8], wait: &Wait<'_>) -> Result<usize> {
        self.block(cx, id, Direction::Write, wait, |network, id| network.write(id, data))
    }

    fn shutdown(&self, _: &Cx, id: SocketId, how: Shutdown) -> Result<()> {
        self.with(id, |network, id| network.shutdown(id, how))
    }

    fn close(&self, _: &Cx, id: SocketId) {
        _ = self.with(id, |network, id| {
            network.close(id, false);
            Ok(())
        });
    }

    fn local_addr(&self, _: &Cx, id: SocketId) -> Result<SocketAddr> {
        self.with(id, |network, id| Ok(network.sockets[id].local))
    }

    fn peer_addr(&self, _: &Cx, id: SocketId) -> Result<SocketAddr> {
        self.with(id, |network, id| {
            let socket = &network.sockets[id];
            socket.peer.filter(|_| !socket.stream.is_over()).ok_or(Error::NotConnected)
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
        self.block(cx, id, Direction::Read, wait, |network, id| network.recv_from(id, buffer, true))
    }

    fn peek_from(
        &self,
        cx: &Cx,
        id: SocketId,
        buffer: &mut [u8],
        wait: &Wait<'_>,
    ) -> Result<(usize, SocketAddr)> {
        self.block(cx, id, Direction::Read, wait, |network, id| {
            network.recv_from(id, buffer, false)
        })
    }

    fn send_to(
        &self,
        cx: &Cx,
        id: SocketId,
        data: &[u8],
        target: Option<SocketAddr>,
        _: &Wait<'_>,
    ) -> Result<usize> {
        self.try_send_to(cx, id, data, target)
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

    fn try_accept(&self, _: &Cx, id: SocketId) -> Result<(SocketId, SocketAddr)> {
        self.attempt(id, Network::accept).map(|(accepted, peer)| (id_of(accepted), peer))
    }

    fn try_recv(&self, _: &Cx, id: SocketId, buffer: &mut [u8]) -> Result<usize> {
        self.attempt(id, |network, id| network.read(id, buffer, true))
    }

    fn try_send(&self, _: &Cx, id: SocketId, data: &[u8]) -> Result<usize> {
        self.attempt(id, |network, id| network.write(id, data))
    }

    fn try_recv_from(
        &self,
        _: &Cx,
        id: SocketId,
        buffer: &mut [u8],
    ) -> Result<(usize, SocketAddr)> {
        self.attempt(id, |network, id| network.recv_from(id, buffer, true))
    }

    fn try_send_to(
        &self,
        _: &Cx,
        id: SocketId,
        data: &[u8],
        target: Option<SocketAddr>,
    ) -> Result<usize> {
        let sent = self.with(id, |network, id| network.send_to(id, data, target));
        sent.inspect_err(|error| self.record(*error))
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
        let named = self.network()?.find(host).map(address_of);
        let local = || (host == "localhost").then_some(Ipv4Addr::LOCALHOST.into());
        named.or_else(local).map(found).ok_or(Error::HostNotFound)
    }
}
