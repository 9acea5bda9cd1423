//! The simulated network: hosts and their sockets, with the outcomes that Linux gives.

mod interface;
mod tcp;
mod udp;
mod wire;

use std::cell::OnceCell;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::rc::Rc;

use cokern::kernel::WaitQueue;
use cokern::net::{BindOptions, Direction, SocketOption};
use cokern::{Error, Result};

use super::settings::Settings;
use super::world::World;
pub(crate) use interface::Interface;
pub(crate) use wire::HostCommand;

const FIRST_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 1);
const FIRST_FREE_PORT: u16 = 49152;
const BLOCK: usize = 16;

pub(crate) struct Network {
    world: Rc<World>,
    pub(crate) settings: Settings,
    pub(crate) nodes: Vec<Node>,
    /// Indexed by socket id. An index is never reused, so a late packet cannot reach a new socket.
    sockets: Vec<Socket>,
    /// The listeners and UDP sockets that are open.
    bound: Vec<usize>,
    wire: wire::Wire,
    /// Crashes and restarts for the run's loop to carry out.
    pub(crate) commands: Vec<HostCommand>,
}

/// A host, whether or not it is up.
pub(crate) struct Node {
    pub(crate) name: String,
    pub(crate) may_crash: bool,
    next_port: u16,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Protocol {
    Tcp,
    Udp,
}

struct Socket {
    node: usize,
    protocol: Protocol,
    open: bool,
    local: SocketAddr,
    peer: Option<SocketAddr>,
    bind_options: BindOptions,
    options: Vec<(SocketOption, u32)>,
    /// A pending error, like `SO_ERROR`: the next call returns and clears it.
    error: Option<Error>,
    waiters: Waiters,
    /// Where selects wait, by direction. Made on first use.
    selects: [OnceCell<Rc<WaitQueue>>; 2],
    stream: tcp::Stream,
    datagrams: udp::Inbox,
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
    #[inline]
    fn wake(&self, direction: Direction) {
        let queue = self.waiters.of(direction);
        if !queue.is_empty() {
            queue.notify_all();
        }
        if let Some(selects) = self.selects[direction as usize].get() {
            selects.notify_all();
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

pub(crate) fn address_of(node: usize) -> IpAddr {
    Ipv4Addr::from_bits(FIRST_ADDRESS.to_bits() + node as u32).into()
}

impl Network {
    pub(crate) fn new(world: Rc<World>, settings: Settings) -> Self {
        Self {
            world,
            wire: wire::Wire::new(&settings.latency),
            settings,
            nodes: Vec::with_capacity(8),
            sockets: Vec::new(),
            bound: Vec::new(),
            commands: Vec::new(),
        }
    }

    pub(crate) fn find(&self, name: &str) -> Option<usize> {
        self.nodes.iter().position(|node| node.name == name)
    }

    pub(crate) fn find_or_add(&mut self, name: &str) -> usize {
        self.find(name).unwrap_or_else(|| {
            self.nodes.push(Node { name: name.into(), may_crash: false, next_port: 0 });
            self.nodes.len() - 1
        })
    }

    /// Closes a host's sockets as a crash does: every connection is reset.
    pub(crate) fn reset_sockets(&mut self, node: usize) {
        for id in 0..self.sockets.len() {
            if self.sockets[id].node == node {
                self.close(id, true);
            }
        }
    }

    fn node_at(&self, ip: IpAddr) -> Option<usize> {
        let IpAddr::V4(ip) = ip else { return None };
        let node = ip.to_bits().wrapping_sub(FIRST_ADDRESS.to_bits()) as usize;
        (node < self.nodes.len()).then_some(node)
    }

    /// The node that a packet from `node` to `target` reaches, and its source address. Also
    /// normalises `target`.
    fn route(&self, node: usize, target: &mut SocketAddr) -> Result<(usize, IpAddr)> {
        match target.ip().to_canonical() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => target.set_ip(Ipv4Addr::LOCALHOST.into()),
            IpAddr::V6(ip) if ip.is_unspecified() => {
                target.set_ip(std::net::Ipv6Addr::LOCALHOST.into())
            }
            ip => target.set_ip(ip),
        }
        if target.ip().is_loopback() {
            return Ok((node, target.ip()));
        }
        Ok((self.node_at(target.ip()).ok_or(Error::HostUnreachable)?, address_of(node)))
    }

    /// An address as a trace shows it.
    fn name_of(&self, address: SocketAddr) -> String {
        match self.node_at(address.ip()) {
            Some(node) => format!("{}:{}", self.nodes[node].name, address.port()),
            None => address.to_string(),
        }
    }

    fn bound_to(&self, node: usize, protocol: Protocol, port: u16) -> impl Iterator<Item = usize> {
        self.bound.iter().copied().filter(move |id| {
            let socket = &self.sockets[*id];
            (socket.node, socket.protocol, socket.local.port()) == (node, protocol, port)
        })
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
        let all = || self.bound_to(node, protocol, target.port()).filter(accepts_ip);
        all().nth(usize::from(from.port()).checked_rem(all().count())?)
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
            protocol,
            open: true,
            local,
            peer: None,
            bind_options: BindOptions::default(),
            options: Vec::new(),
            error: None,
            waiters: Waiters { block, index },
            selects: Default::default(),
            stream: tcp::Stream::default(),
            datagrams: udp::Inbox::default(),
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
        let ip = address.ip();
        if !(ip.is_unspecified() || ip.is_loopback() || ip == address_of(node)) {
            return Err(Error::AddrNotAvailable);
        }
        if address.port() == 0 {
            address.set_port(self.free_port(node, protocol)?);
        }
        let id = self.open(node, protocol, address);
        self.sockets[id].bind_options = *options;
        let clashes = |other: &Socket| {
            (other.accepts_ip(ip) || self.sockets[id].accepts_ip(other.local.ip()))
                && !(options.reuse_port && other.bind_options.reuse_port)
        };
        if self.bound_to(node, protocol, address.port()).any(|other| clashes(&self.sockets[other]))
        {
            self.sockets.pop();
            return Err(Error::AddrInUse);
        }
        self.bound.push(id);
        Ok(id)
    }

    fn close(&mut self, id: usize, abort: bool) {
        if !std::mem::take(&mut self.sockets[id].open) {
            return;
        }
        self.bound.retain(|bound| *bound != id);
        self.sockets[id].datagrams = udp::Inbox::default();
        self.close_stream(id, abort);
        self.sockets[id].wake_all();
    }

    /// Whether a call in `direction` would not wait. It makes no choice, and changes nothing.
    fn is_ready(&self, id: usize, direction: Direction) -> bool {
        let socket = &self.sockets[id];
        socket.error.is_some()
            || match (socket.protocol, direction) {
                (Protocol::Tcp, Direction::Read) => socket.stream.is_readable(),
                (Protocol::Tcp, Direction::Write) => self.is_writable(id),
                (Protocol::Udp, Direction::Read) => !socket.datagrams.is_empty(),
                (Protocol::Udp, Direction::Write) => true,
            }
    }

    fn option(&self, id: usize, option: SocketOption) -> u32 {
        let set = self.sockets[id].options.iter().find(|(which, _)| *which == option);
        set.map(|(_, value)| *value).unwrap_or(match option {
            SocketOption::Ttl => 64,
            SocketOption::MulticastTtl | SocketOption::MulticastLoop => 1,
            SocketOption::RecvBufferSize | SocketOption::SendBufferSize => {
                self.settings.buffer_size
            }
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
