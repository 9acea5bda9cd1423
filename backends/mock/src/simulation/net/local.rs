//! Pipes and Unix sockets. What is written can be read at once, and nothing goes wrong at random.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::{Ipv4Addr, SocketAddr};
use std::task::Poll;

use cokern::machine::{LocalAddress, LocalKind};
use cokern::net::{Direction, Shutdown};
use cokern::{Error, Result};

use super::{Network, Protocol, SocketState};
use crate::simulation::os_errors::{MESSAGE_TOO_LARGE, NOT_PERMITTED, WRONG_SOCKET_KIND};

/// Linux's default sizes: of a pipe, of a write to one that is never split, and of a socket's buffer.
const PIPE_SIZE: usize = 64 << 10;
const ATOMIC_WRITE: usize = 4 << 10;
const SOCKET_SIZE: usize = 208 << 10;
const MOST_DATAGRAMS: usize = 512;

/// What a bound socket is found by. A file's number outlasts a rename, and a new file has another.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Name {
    File(u64),
    Abstract(Vec<u8>),
}

/// The socket that is bound to each name of each host.
pub(super) type Names = BTreeMap<(usize, Name), usize>;

pub(super) struct Endpoint {
    kind: LocalKind,
    pub(super) address: LocalAddress,
    name: Option<Name>,
    peer: Option<usize>,
    /// What has been sent to it and not read.
    bytes: VecDeque<u8>,
    /// The length and the sender of each datagram in `bytes`.
    datagrams: VecDeque<(usize, LocalAddress)>,
    /// A listener's connections that wait to be accepted.
    backlog: VecDeque<usize>,
    /// The sockets that have found it full.
    blocked: BTreeSet<usize>,
    /// By direction: this end or its peer has shut that down.
    is_shut: [bool; 2],
}

impl Endpoint {
    pub(super) fn observe(&self) -> SocketState {
        let [has_input_ended, has_output_ended] = self.is_shut;
        let available = self.datagrams.front().map_or(self.bytes.len(), |(length, _)| *length);
        SocketState { has_input_ended, has_output_ended, available, ..SocketState::default() }
    }
}

impl Network {
    pub(super) fn endpoint(&self, id: usize) -> &Endpoint {
        self.sockets[id].endpoint.as_ref().expect("the caller has checked the protocol")
    }

    fn endpoint_mut(&mut self, id: usize) -> &mut Endpoint {
        self.sockets[id].endpoint.as_mut().expect("the caller has checked the protocol")
    }

    pub(super) fn open_local(&mut self, node: usize, kind: LocalKind) -> usize {
        let id = self.open(node, Protocol::Local, SocketAddr::from((Ipv4Addr::UNSPECIFIED, 0)));
        let (address, name, peer, bytes, datagrams, backlog, blocked, is_shut) = Default::default();
        let endpoint =
            Endpoint { kind, address, name, peer, bytes, datagrams, backlog, blocked, is_shut };
        self.sockets[id].endpoint = Some(Box::new(endpoint));
        id
    }

    pub(super) fn local_pair(&mut self, node: usize, kind: LocalKind) -> [usize; 2] {
        let [a, b] = [(); 2].map(|()| self.open_local(node, kind));
        self.endpoint_mut(a).peer = Some(b);
        self.endpoint_mut(b).peer = Some(a);
        [a, b]
    }

    pub(super) fn bind_local(
        &mut self,
        node: usize,
        kind: LocalKind,
        address: &LocalAddress,
        name: Name,
    ) -> Result<usize> {
        if self.local_names.contains_key(&(node, name.clone())) {
            return Err(Error::AddrInUse);
        }
        let id = self.open_local(node, kind);
        self.local_names.insert((node, name.clone()), id);
        let endpoint = self.endpoint_mut(id);
        (endpoint.address, endpoint.name) = (address.clone(), Some(name));
        Ok(id)
    }

    pub(super) fn find_local(&self, node: usize, kind: LocalKind, name: Name) -> Result<usize> {
        let id = *self.local_names.get(&(node, name)).ok_or(Error::ConnectionRefused)?;
        if self.endpoint(id).kind == kind { Ok(id) } else { Err(WRONG_SOCKET_KIND) }
    }

    pub(super) fn connect_local(&mut self, listener: usize) -> usize {
        let [client, accepted] = self.local_pair(self.sockets[listener].node, LocalKind::Stream);
        self.endpoint_mut(accepted).address = self.endpoint(listener).address.clone();
        self.endpoint_mut(listener).backlog.push_back(accepted);
        self.sockets[listener].wake(Direction::Read);
        client
    }

    pub(super) fn set_local_peer(&mut self, id: usize, peer: usize) -> Result<()> {
        self.check_hears(peer, id)?;
        self.endpoint_mut(id).peer = Some(peer);
        Ok(())
    }

    fn check_hears(&self, receiver: usize, sender: usize) -> Result<()> {
        if self.endpoint(receiver).peer.is_none_or(|peer| peer == sender) {
            Ok(())
        } else {
            Err(NOT_PERMITTED)
        }
    }

    pub(super) fn local_peer(&self, id: usize) -> Result<usize> {
        self.endpoint(id).peer.ok_or(Error::NotConnected)
    }

    pub(super) fn accept_local(&mut self, id: usize) -> Poll<Result<usize>> {
        self.endpoint_mut(id).backlog.pop_front().map_or(Poll::Pending, |id| Poll::Ready(Ok(id)))
    }

    /// Receives bytes of a stream, or one datagram and its sender's address.
    pub(super) fn read_local(
        &mut self,
        id: usize,
        buffer: &mut [u8],
        take: bool,
    ) -> Poll<Result<(usize, LocalAddress)>> {
        let endpoint = self.endpoint_mut(id);
        let (length, sender) = match endpoint.datagrams.front() {
            Some(datagram) => datagram.clone(),
            None if !endpoint.bytes.is_empty() => {
                (endpoint.bytes.len().min(buffer.len()), LocalAddress::Unnamed)
            }
            None if !endpoint.is_shut[Direction::Read as usize] => return Poll::Pending,
            None => {
                self.sockets[id].error.take().map_or(Ok(()), Err)?;
                self.world.journal(|journal| journal.describe("end"));
                return Poll::Ready(Ok((0, LocalAddress::Unnamed)));
            }
        };
        let count = length.min(buffer.len());
        buffer.iter_mut().zip(endpoint.bytes.range(..count)).for_each(|(to, from)| *to = *from);
        if take {
            endpoint.bytes.drain(..length);
            endpoint.datagrams.pop_front();
            self.wake_blocked(id);
        }
        self.world.journal(|journal| journal.moved(&buffer[..count]));
        Poll::Ready(Ok((count, sender)))
    }

    fn wake_blocked(&mut self, id: usize) {
        let endpoint = self.endpoint_mut(id);
        let waiting = endpoint.peer.into_iter().chain(std::mem::take(&mut endpoint.blocked));
        waiting.for_each(|sender| self.sockets[sender].wake(Direction::Write));
    }

    /// How many of `wanted` bytes `receiver` takes now. `None` if the sender has to wait.
    fn local_room(&self, receiver: usize, wanted: usize) -> Option<usize> {
        let Endpoint { kind, bytes, datagrams, .. } = self.endpoint(receiver);
        let size = if *kind == LocalKind::Pipe { PIPE_SIZE } else { SOCKET_SIZE };
        let room = size.saturating_sub(bytes.len());
        match kind {
            _ if room == 0 => None,
            LocalKind::Datagram => (datagrams.len() < MOST_DATAGRAMS).then_some(wanted),
            LocalKind::Pipe if wanted <= ATOMIC_WRITE => (wanted <= room).then_some(wanted),
            _ => Some(wanted.min(room)),
        }
    }

    /// Sends to `target`, or else to the peer.
    pub(super) fn write_local(
        &mut self,
        id: usize,
        data: &[u8],
        target: Option<usize>,
    ) -> Poll<Result<usize>> {
        let Endpoint { kind, is_shut, .. } = *self.endpoint(id);
        if is_shut[Direction::Write as usize] {
            return Poll::Ready(Err(Error::BrokenPipe));
        }
        let receiver = target.map_or_else(|| self.local_peer(id), Ok)?;
        if kind == LocalKind::Datagram {
            if data.len() > SOCKET_SIZE {
                return Poll::Ready(Err(MESSAGE_TOO_LARGE));
            } else if !self.sockets[receiver].open {
                self.endpoint_mut(id).peer = None;
                return Poll::Ready(Err(Error::ConnectionRefused));
            }
            self.check_hears(receiver, id)?;
        }
        let Some(count) = self.local_room(receiver, data.len()) else {
            self.endpoint_mut(receiver).blocked.insert(id);
            return Poll::Pending;
        };
        let sender =
            (kind == LocalKind::Datagram).then(|| (count, self.endpoint(id).address.clone()));
        let endpoint = self.endpoint_mut(receiver);
        endpoint.bytes.extend(&data[..count]);
        endpoint.datagrams.extend(sender);
        self.sockets[receiver].wake(Direction::Read);
        self.world.journal(|journal| journal.moved(&data[..count]));
        Poll::Ready(Ok(count))
    }

    pub(super) fn is_local_ready(&mut self, id: usize, direction: Direction) -> bool {
        let Endpoint { peer, bytes, datagrams, backlog, is_shut, .. } = self.endpoint(id);
        match (direction, *peer) {
            _ if is_shut[direction as usize] => true,
            (Direction::Read, _) => {
                !(bytes.is_empty() && datagrams.is_empty() && backlog.is_empty())
            }
            (Direction::Write, Some(peer)) if self.local_room(peer, ATOMIC_WRITE).is_none() => {
                self.endpoint_mut(peer).blocked.insert(id);
                false
            }
            (Direction::Write, _) => true,
        }
    }

    pub(super) fn shutdown_local(&mut self, id: usize, how: Shutdown) {
        let (reading, writing) = (how != Shutdown::Write, how != Shutdown::Read);
        let Endpoint { kind, peer, .. } = *self.endpoint(id);
        let peer =
            peer.filter(|_| kind != LocalKind::Datagram).map(|peer| (peer, [writing, reading]));
        for (id, shuts) in [(id, [reading, writing])].into_iter().chain(peer) {
            let is_shut = &mut self.endpoint_mut(id).is_shut;
            *is_shut = [is_shut[0] | shuts[0], is_shut[1] | shuts[1]];
            self.sockets[id].wake_all();
        }
    }

    pub(super) fn close_local(&mut self, id: usize) {
        self.shutdown_local(id, Shutdown::Both);
        let endpoint = self.endpoint_mut(id);
        let has_unread = !std::mem::take(&mut endpoint.bytes).is_empty();
        endpoint.datagrams = VecDeque::new();
        let (name, backlog) = (endpoint.name.take(), std::mem::take(&mut endpoint.backlog));
        if let (LocalKind::Stream, Some(peer), true) = (endpoint.kind, endpoint.peer, has_unread) {
            self.sockets[peer].error = Some(Error::ConnectionReset);
        }
        name.map(|name| self.local_names.remove(&(self.sockets[id].node, name)));
        self.wake_blocked(id);
        for unaccepted in backlog {
            if let Ok(client) = self.local_peer(unaccepted) {
                self.sockets[client].error = Some(Error::ConnectionReset);
            }
            self.close(unaccepted, true);
        }
    }
}
