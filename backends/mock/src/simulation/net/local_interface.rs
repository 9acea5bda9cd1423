//! One process's pipes and Unix sockets, as an implementation of `LocalSockets`.

use std::task::Poll;

use cokern::kernel::Wait;
use cokern::machine::{LocalAddress, LocalKind, LocalSockets};
use cokern::net::{Direction, SocketId};
use cokern::{Cx, Error, Result};

use super::interface::{Interface, id_of};
use super::local::Name;
use super::{Network, Protocol};

impl Interface {
    fn name_for(&self, address: &LocalAddress) -> Result<Name> {
        match address {
            LocalAddress::Unnamed => Err(Error::InvalidInput),
            LocalAddress::Path(path) => self.devices.disk().number_at(path).map(Name::File),
            LocalAddress::Abstract(name) => Ok(Name::Abstract(name.clone())),
        }
    }

    /// As [`Interface::block`], for a local socket.
    fn block_local<T>(
        &self,
        cx: &Cx,
        id: SocketId,
        direction: Direction,
        wait: Option<&Wait<'_>>,
        call: impl FnMut(&mut Network, usize) -> Poll<Result<T>>,
    ) -> Result<T> {
        self.with_local(id, |_, _| Ok(()))?;
        self.block(cx, id, direction, wait, call)
    }

    fn with_local<T>(
        &self,
        id: SocketId,
        call: impl FnOnce(&mut Network, usize) -> Result<T>,
    ) -> Result<T> {
        self.with(id, |network, id| match network.sockets[id].protocol {
            Protocol::Local => call(network, id),
            _ => Err(Error::Unsupported),
        })
    }
}

impl LocalSockets for Interface {
    fn pair(&self, kind: LocalKind) -> Result<[SocketId; 2]> {
        Ok(self.network()?.local_pair(self.node, kind).map(id_of))
    }

    fn bind(&self, kind: LocalKind, address: &LocalAddress) -> Result<SocketId> {
        let mut network = self.network()?;
        let name = match address {
            LocalAddress::Unnamed => return Ok(id_of(network.open_local(self.node, kind))),
            LocalAddress::Path(path) => {
                Name::File(self.devices.disk().create_socket(path, self.devices.system_time())?)
            }
            LocalAddress::Abstract(_) => self.name_for(address)?,
        };
        network.bind_local(self.node, kind, address, name).map(id_of)
    }

    fn connect(&self, address: &LocalAddress) -> Result<SocketId> {
        let mut network = self.network()?;
        let found = self
            .name_for(address)
            .and_then(|name| network.find_local(self.node, LocalKind::Stream, name));
        found
            .map(|listener| id_of(network.connect_local(listener)))
            .inspect_err(|error| self.record(*error))
    }

    fn connect_datagram(&self, id: SocketId, peer: &LocalAddress) -> Result<()> {
        self.with_local(id, |network, id| {
            let peer = network.find_local(self.node, LocalKind::Datagram, self.name_for(peer)?)?;
            network.set_local_peer(id, peer)
        })
    }

    fn accept(&self, cx: &Cx, id: SocketId, wait: Option<&Wait<'_>>) -> Result<SocketId> {
        self.block_local(cx, id, Direction::Read, wait, Network::accept_local).map(id_of)
    }

    fn local_address(&self, id: SocketId) -> Result<LocalAddress> {
        self.with_local(id, |network, id| Ok(network.endpoint(id).address.clone()))
    }

    fn peer_address(&self, id: SocketId) -> Result<LocalAddress> {
        self.with_local(id, |network, id| {
            Ok(network.endpoint(network.local_peer(id)?).address.clone())
        })
    }

    fn recv_from(
        &self,
        cx: &Cx,
        id: SocketId,
        buffer: &mut [u8],
        wait: Option<&Wait<'_>>,
    ) -> Result<(usize, LocalAddress)> {
        self.block_local(cx, id, Direction::Read, wait, |network, id| {
            network.read_local(id, buffer, true)
        })
    }

    fn send_to(
        &self,
        cx: &Cx,
        id: SocketId,
        data: &[u8],
        target: &LocalAddress,
        wait: &Wait<'_>,
    ) -> Result<usize> {
        self.block_local(cx, id, Direction::Write, Some(wait), |network, id| {
            let target =
                network.find_local(self.node, LocalKind::Datagram, self.name_for(target)?)?;
            network.write_local(id, data, Some(target))
        })
    }
}
