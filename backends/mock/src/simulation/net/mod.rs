//! The simulated network: hosts and their sockets, with the outcomes that Linux gives.

mod address;
mod interface;
mod local;
mod local_interface;
mod observation;
mod partition;
mod tcp;
mod udp;
mod wire;

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;

use cokern::kernel::WaitQueue;
use cokern::net::{BindOptions, Direction, SocketOption};
use cokern::{Error, Result};

use super::settings::Settings;
use super::world::World;
pub(crate) use address::{ipv4_of, ipv6_of};
pub(crate) use interface::Interface;
pub use observation::{SocketObserver, SocketState};

const FIRST_FREE_PORT: u16 = 49152;
const BLOCK: usize = 16;

pub(crate) struct Network {
    world: Rc<World>,
    buffer_size: u32,
    /// By host.
    nodes: Vec<Node>,
    /// Indexed by socket id. An index is never reused, so a late packet cannot reach a new socket.
    sockets: Vec<Socket>,
    /// The listeners and UDP sockets that are open: host, protocol, port and id.
    bound: BTreeSet<(usize, Protocol, u16, usize)>,
    local_names: local::Names,
    wire: wire::Wire,
    cuts: partition::Cuts,
}

/// A host, whether or not it is up.
#[derive(Default)]
struct Node {
    next_port: u16,
    /// The last socket that it has opened since it last crashed.
    newest: Option<usize>,
    /// The connections that a power cut has left open at the other end.
    abandoned: Vec<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Protocol {
    Tcp,
    Udp,
    /// A pipe or a Unix socket.
    Local,
}

struct Socket {
    node: usize,
    /// The socket that its host opened before it.
    older: Option<usize>,
    protocol: Protocol,
    open: bool,
    /// It shows IPv4 addresses as IPv6 ones.
    is_ipv6: bool,
    local: SocketAddr,
    peer: Option<SocketAddr>,
    bind_options: BindOptions,
    options: Vec<(SocketOption, u32)>,
    /// A pending error, like `SO_ERROR`: the next call returns and clears it.
    error: Option<Error>,
    waiters: Waiters,
    /// Where selects wait, by direction. Made on first use.
    selects: [OnceCell<Rc<WaitQueue>>; 2],
    observer: Option<SocketObserver>,
    stream: tcp::Stream,
    datagrams: udp::Inbox,
    endpoint: Option<Box<local::Endpoint>>,
}

/// A socket's wait queue for each direction. `BLOCK` sockets share one allocation.
#[derive(Clone)]
struct Waiters {
    block: Rc<[[WaitQueue; 2]; BLOCK]>,
    index: usize,
}

impl Waiters {
    fn of(&self, direction: Direction) -> &WaitQueue {
        &self.block[self.index % BLOCK][direction as usize]
    }
}

impl Socket {
    #[inline(always)]
    fn wake(&self, direction: Direction) {
        let queue = self.waiters.of(direction);
        if !queue.is_empty() {
            queue.notify_all();
        }
        if let Some(selects) = self.selects[direction as usize].get() {
            selects.notify_all();
        }
        if let Some(observer) = &self.observer {
            observer(direction);
        }
    }

    fn wake_all(&self) {
        self.wake(Direction::Read);
        self.wake(Direction::Write);
    }

    fn accepts_ip(&self, ip: IpAddr) -> bool {
        match self.local.ip() {
            IpAddr::V4(own) if own.is_unspecified() => ip.is_ipv4(),
            IpAddr::V6(own) if own.is_unspecified() => {
                ip.is_ipv6() || self.bind_options.only_v6 != Some(true)
            }
            own => own == ip,
        }
    }
}

impl Network {
    pub(crate) fn new(world: Rc<World>, settings: &Settings) -> Self {
        Self {
            world,
            buffer_size: settings.buffer_size,
            nodes: Vec::with_capacity(8),
            sockets: Vec::new(),
            bound: BTreeSet::new(),
            local_names: local::Names::new(),
            wire: wire::Wire::new(&settings.latency),
            cuts: partition::Cuts::default(),
        }
    }

    /// Call it for each new host.
    pub(crate) fn add_node(&mut self) {
        self.nodes.push(Node::default());
    }

    /// The sockets that a host has opened since the last call, oldest first.
    fn take_sockets(&mut self, node: usize) -> Vec<usize> {
        let newest = self.nodes[node].newest.take();
        let mut all = Vec::from_iter(std::iter::successors(newest, |id| self.sockets[*id].older));
        all.reverse();
        all
    }

    /// Closes a host's sockets, as Linux does for a process that is killed.
    pub(crate) fn close_sockets(&mut self, node: usize) {
        let abort = self.world.state.borrow().has_version_1_rules;
        self.take_sockets(node).into_iter().for_each(|id| self.close(id, abort));
    }

    /// Makes a host forget its sockets without a word, and hear nothing until [`Network::power_on`].
    pub(crate) fn power_off(&mut self, node: usize) {
        self.cuts.power_off(node);
        let sockets = self.take_sockets(node);
        let connected =
            Vec::from_iter(sockets.iter().copied().filter(|id| self.forget_stream(*id)));
        self.nodes[node].abandoned.extend(connected);
        sockets.into_iter().for_each(|id| self.close(id, false));
    }

    /// With `resets`, the peers of the connections that the host had learn of their end at once, and
    /// otherwise when they next send.
    pub(crate) fn power_on(&mut self, node: usize, resets: bool) {
        let abandoned = std::mem::take(&mut self.nodes[node].abandoned);
        if self.cuts.power_on(node) {
            self.release_all_to(node);
            abandoned.into_iter().filter(|_| resets).for_each(|id| self.reset_peer(id));
        }
    }

    fn bound_to(&self, node: usize, protocol: Protocol, port: u16) -> impl Iterator<Item = usize> {
        self.bound
            .range((node, protocol, port, 0)..=(node, protocol, port, usize::MAX))
            .map(|key| key.3)
    }

    /// The socket that gets what `from` sends to `target`. Among sockets that share a port, the
    /// sender's port picks one.
    fn receiver(
        &self,
        node: usize,
        protocol: Protocol,
        from: SocketAddr,
        target: SocketAddr,
    ) -> Option<usize> {
        let accepts_ip = |id: &usize| {
            let socket = &self.sockets[*id];
            socket.accepts_ip(target.ip()) && socket.peer.is_none_or(|peer| peer == from)
        };
        let mut all = self.bound_to(node, protocol, target.port()).filter(accepts_ip);
        let (first, others) = (all.next()?, Vec::from_iter(all));
        Some(
            (usize::from(from.port()) % (others.len() + 1))
                .checked_sub(1)
                .map_or(first, |nth| others[nth]),
        )
    }

    fn free_port(&mut self, node: usize, protocol: Protocol) -> Result<u16> {
        for _ in FIRST_FREE_PORT..=u16::MAX {
            let port = self.nodes[node].next_port.max(FIRST_FREE_PORT);
            self.nodes[node].next_port = port.wrapping_add(1);
            if self.bound_to(node, protocol, port).next().is_none() {
                return Ok(port);
            }
        }
        Err(Error::AddrNotAvailable)
    }

    fn open(&mut self, node: usize, protocol: Protocol, local: SocketAddr) -> usize {
        let index = self.sockets.len();
        let block = match self.sockets.last() {
            Some(last) if !index.is_multiple_of(BLOCK) => Rc::clone(&last.waiters.block),
            _ => {
                self.sockets.reserve(BLOCK);
                Rc::default()
            }
        };
        self.sockets.push(Socket {
            node,
            older: self.nodes[node].newest.replace(index),
            protocol,
            open: true,
            is_ipv6: local.is_ipv6(),
            local,
            peer: None,
            bind_options: BindOptions::default(),
            options: Vec::new(),
            error: None,
            waiters: Waiters { block, index },
            selects: Default::default(),
            observer: None,
            stream: tcp::Stream::default(),
            datagrams: udp::Inbox::default(),
            endpoint: None,
        });
        index
    }

    fn bind(
        &mut self,
        node: usize,
        protocol: Protocol,
        mut address: SocketAddr,
        options: &BindOptions,
    ) -> Result<usize> {
        let (is_ipv6, ip) = (address.is_ipv6(), address.ip().to_canonical());
        address.set_ip(ip);
        if !(ip.is_unspecified() || ip.is_loopback() || self.node_at(ip) == Some(node)) {
            return Err(Error::AddrNotAvailable);
        }
        if address.port() == 0 {
            address.set_port(self.free_port(node, protocol)?);
        }
        let id = self.open(node, protocol, address);
        (self.sockets[id].is_ipv6, self.sockets[id].bind_options) = (is_ipv6, *options);
        let clashes = |other: &Socket| {
            (other.accepts_ip(ip) || self.sockets[id].accepts_ip(other.local.ip()))
                && !(options.reuse_port && other.bind_options.reuse_port)
        };
        if self.bound_to(node, protocol, address.port()).any(|other| clashes(&self.sockets[other]))
        {
            self.nodes[node].newest = self.sockets.pop().and_then(|refused| refused.older);
            return Err(Error::AddrInUse);
        }
        self.bound.insert((node, protocol, address.port(), id));
        Ok(id)
    }

    fn close(&mut self, id: usize, abort: bool) {
        if !std::mem::take(&mut self.sockets[id].open) {
            return;
        }
        let Socket { node, protocol, local, peer, .. } = self.sockets[id];
        if protocol == Protocol::Udp || peer.is_none() {
            self.bound.remove(&(node, protocol, local.port(), id));
        }
        match protocol {
            Protocol::Tcp => self.close_stream(id, abort),
            Protocol::Udp => self.sockets[id].datagrams = udp::Inbox::default(),
            Protocol::Local => self.close_local(id),
        }
        self.sockets[id].wake_all();
        self.sockets[id].observer = None;
    }

    /// Whether a call in `direction` would not wait. It makes no choice.
    fn is_ready(&mut self, id: usize, direction: Direction) -> bool {
        let socket = &self.sockets[id];
        socket.error.is_some()
            || match (socket.protocol, direction) {
                (Protocol::Tcp, Direction::Read) => socket.stream.is_readable(),
                (Protocol::Tcp, Direction::Write) => self.is_writable(id),
                (Protocol::Udp, Direction::Read) => !socket.datagrams.is_empty(),
                (Protocol::Udp, Direction::Write) => true,
                (Protocol::Local, _) => self.is_local_ready(id, direction),
            }
    }

    fn option(&self, id: usize, option: SocketOption) -> u32 {
        let set = self.sockets[id].options.iter().find(|(which, _)| *which == option);
        set.map(|(_, value)| *value).unwrap_or(match option {
            SocketOption::Ttl => 64,
            SocketOption::MulticastTtl | SocketOption::MulticastLoop => 1,
            SocketOption::RecvBufferSize | SocketOption::SendBufferSize => self.buffer_size,
            SocketOption::Unacknowledged => self.sockets[id].stream.unacknowledged(),
            _ => 0,
        })
    }

    fn set_option(&mut self, id: usize, option: SocketOption, value: u32) -> Result<()> {
        if option == SocketOption::Ttl && !(1..=255).contains(&value) {
            return Err(Error::InvalidInput);
        }
        let options = &mut self.sockets[id].options;
        options.retain(|(which, _)| *which != option);
        options.push((option, value));
        Ok(())
    }
}
