//! Sockets as a program with an event loop of its own uses them: without any wait.

use std::net::SocketAddr;
use std::rc::Rc;

use cokern::net::{Direction, SocketId};
use cokern::{Error, Result};

use super::Protocol;
use super::interface::{Interface, id_of};

/// Hears of the direction in which a socket may have become ready.
pub type SocketObserver = Rc<dyn Fn(Direction)>;

/// A socket at one moment.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct SocketState {
    /// A read or an `accept` would not wait.
    pub is_readable: bool,
    /// A write would not wait.
    pub is_writable: bool,
    /// It has had no answer to its `connect` yet.
    pub is_connecting: bool,
    /// Nothing more will arrive.
    pub has_input_ended: bool,
    /// Nothing more can be sent.
    pub has_output_ended: bool,
    /// Its next call fails.
    pub has_error: bool,
    /// The bytes of a stream that can be read, or the length of the next datagram.
    pub available: usize,
}

impl Interface {
    pub(crate) fn start_connect(&self, port: Option<u16>, target: SocketAddr) -> Result<SocketId> {
        let mut network = self.network()?;
        let id = network.start_connect(self.node, target)?;
        port.into_iter().for_each(|port| network.sockets[id].local.set_port(port));
        Ok(id_of(id))
    }

    pub(crate) fn time_out(&self, id: SocketId) -> Result<()> {
        self.with(id, |network, id| {
            network.fail_stream(id, Error::ConnectionTimedOut);
            Ok(())
        })
    }

    pub(crate) fn state(&self, id: SocketId) -> Result<SocketState> {
        self.with(id, |network, id| {
            let socket = &network.sockets[id];
            let state = match socket.protocol {
                Protocol::Tcp => socket.stream.observe(socket.peer.is_some()),
                Protocol::Udp => {
                    SocketState { available: socket.datagrams.next_length(), ..Default::default() }
                }
                Protocol::Local => network.endpoint(id).observe(),
            };
            Ok(SocketState {
                has_error: socket.error.is_some(),
                is_readable: network.is_ready(id, Direction::Read),
                is_writable: !state.is_connecting && network.is_ready(id, Direction::Write),
                ..state
            })
        })
    }

    pub(crate) fn take_error(&self, id: SocketId) -> Result<Option<Error>> {
        self.with(id, |network, id| Ok(network.sockets[id].error.take()))
    }

    pub(crate) fn observe(&self, id: SocketId, observer: SocketObserver) -> Result<()> {
        self.with(id, |network, id| {
            network.sockets[id].observer = Some(observer);
            Ok(())
        })
    }
}
