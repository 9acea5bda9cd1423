//! The table of smoltcp's sockets, and what each is being used for.
//!
//! smoltcp has no listener: a socket listens, and then becomes the connection. So a listener here
//! is only an address, and free sockets listen on it while a packet is being received.

use core::net::SocketAddr;

use cokern::net::SocketId;
use cokern::{Error, Instant, Result};
use heapless::Vec;
use smoltcp::iface::{Interface, SocketHandle, SocketSet};
use smoltcp::socket::tcp::State;
use smoltcp::socket::{Socket, tcp, udp};
use smoltcp::wire::{IpEndpoint, IpListenEndpoint};

use super::options::Options;

const FIRST_DYNAMIC_PORT: u16 = 49152;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Free,
    /// Listening for the listener at this index, or connected and not yet accepted from it.
    Backlog(usize),
    Open,
    /// Its user has closed it, and it has packets left to exchange.
    Closing,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Protocol {
    Tcp,
    Udp,
}

/// A datagram that smoltcp has yet to send.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Unsent {
    Bytes,
    /// Of length zero. smoltcp counts queued bytes, so it takes more to see whether this has been sent.
    Empty,
    /// It is to be dropped before smoltcp next sends.
    GivenUp,
}

/// The state of one connection or UDP binding. It is reset when the socket is freed.
#[derive(Default)]
pub(super) struct Session {
    pub(super) local: Option<SocketAddr>,
    pub(super) peer: Option<SocketAddr>,
    pub(super) read_shut: bool,
    pub(super) write_shut: bool,
    /// The peer sent its FIN. Kept here because `limit_reset` wipes smoltcp's own state.
    pub(super) finished: bool,
    pub(super) options: Options,
    pub(super) unsent: Option<Unsent>,
    /// A datagram could not leave in time, and no call has said so yet.
    pub(super) send_failed: bool,
    /// The bytes, FIN included, that a closing stream had unacknowledged at the last check.
    pub(super) unacknowledged: Option<usize>,
    /// When keep-alive was turned on.
    pub(super) probing_since: Option<Instant>,
    /// When the FIN sent by `shutdown` starts to count as unanswered.
    pub(super) fin_overdue_at: Option<Instant>,
    /// When to abort a connection that is stuck in closing, or in TIME-WAIT.
    pub(super) abort_at: Option<Instant>,
    /// When to discard a datagram or a reset that still could not be sent.
    pub(super) discard_at: Option<Instant>,
    /// When the connection came in. `accept` takes the oldest.
    pub(super) arrived: Option<Instant>,
}

impl Session {
    pub(super) fn give_up_datagram(&mut self) {
        (self.unsent, self.discard_at) = (Some(Unsent::GivenUp), None);
    }

    /// Whether the last datagram has left. It reports a failure once.
    pub(super) fn check_sent(&mut self) -> Result<()> {
        if core::mem::take(&mut self.send_failed) {
            return Err(Error::HostUnreachable);
        }
        if self.unsent.is_some() { Err(Error::WouldBlock) } else { Ok(()) }
    }
}

pub(super) struct Slot {
    pub(super) handle: SocketHandle,
    pub(super) protocol: Protocol,
    pub(super) role: Role,
    pub(super) generation: u32,
    pub(super) session: Session,
}

#[derive(Clone, Copy)]
pub(super) struct Listener {
    pub(super) address: SocketAddr,
    pub(super) backlog: usize,
    pub(super) options: Options,
    pub(super) generation: u32,
}

/// Those of a TCP packet that has arrived.
pub(super) struct Ends {
    pub(super) local: IpEndpoint,
    pub(super) remote: IpEndpoint,
}

/// A `SocketId` with an index below `N` names a slot; one from `N` to `2 * N - 1` names a listener.
pub(super) struct Table<const N: usize> {
    pub(super) interface: Interface,
    pub(super) sockets: SocketSet<'static>,
    pub(super) slots: Vec<Slot, N>,
    pub(super) listeners: [Option<Listener>; N],
    /// The largest IP packet. It is unknown until `Network::run` gets the device.
    pub(super) mtu: Option<usize>,
    generation: u32,
}

impl<const N: usize> Table<N> {
    #[inline(never)]
    pub(super) fn new(interface: Interface, sockets: SocketSet<'static>) -> Result<Self> {
        let mut slots = Vec::new();
        for (handle, socket) in sockets.iter() {
            let protocol = match socket {
                Socket::Tcp(socket) if !socket.is_open() => Protocol::Tcp,
                Socket::Udp(socket) if !socket.is_open() => Protocol::Udp,
                _ => continue,
            };
            let session = Session::default();
            let slot = Slot { handle, protocol, role: Role::Free, generation: 0, session };
            slots.push(slot).map_err(|_| Error::Full)?;
        }
        Ok(Self { interface, sockets, slots, listeners: [None; N], mtu: None, generation: 0 })
    }

    pub(super) fn new_id(&mut self, index: usize) -> SocketId {
        self.generation = self.generation.wrapping_add(1);
        SocketId::new(index as u32, self.generation)
    }

    /// Marks a slot as open, and returns its new id.
    pub(super) fn open(
        &mut self,
        index: usize,
        local: SocketAddr,
        peer: Option<SocketAddr>,
    ) -> SocketId {
        let id = self.new_id(index);
        let slot = &mut self.slots[index];
        (slot.role, slot.generation) = (Role::Open, id.generation());
        slot.session = Session { local: Some(local), peer, ..Session::default() };
        id
    }

    pub(super) fn slot(&mut self, id: SocketId) -> Result<&mut Slot> {
        let slot = self.slots.get_mut(id.index() as usize);
        slot.filter(|slot| slot.role == Role::Open && slot.generation == id.generation())
            .ok_or(Error::Closed)
    }

    /// The listener's index, and the listener.
    pub(super) fn listener(&self, id: SocketId) -> Result<(usize, Listener)> {
        let index = (id.index() as usize).wrapping_sub(N);
        let listener = self.listeners.get(index).copied().flatten();
        Ok((index, listener.filter(|one| one.generation == id.generation()).ok_or(Error::Closed)?))
    }

    pub(super) fn stream(
        &mut self,
        id: SocketId,
    ) -> Result<(&mut tcp::Socket<'static>, &mut Session)> {
        self.socket(id, Protocol::Tcp)
    }

    pub(super) fn datagrams(
        &mut self,
        id: SocketId,
    ) -> Result<(&mut udp::Socket<'static>, &mut Session)> {
        self.socket(id, Protocol::Udp)
    }

    fn socket<S>(&mut self, id: SocketId, protocol: Protocol) -> Result<(&mut S, &mut Session)>
    where
        S: smoltcp::socket::AnySocket<'static>,
    {
        if self.listener(id).is_ok() || self.slot(id)?.protocol != protocol {
            return Err(Error::Unsupported);
        }
        let slot = &mut self.slots[id.index() as usize];
        Ok((self.sockets.get_mut(slot.handle), &mut slot.session))
    }

    /// The index of a free slot. Fails with [`Error::WouldBlock`] if there is none but one is
    /// closing.
    pub(super) fn free_slot(&mut self, protocol: Protocol) -> Result<usize> {
        self.free_listening();
        let find = |role| {
            self.slots.iter().position(|slot| (slot.protocol, slot.role) == (protocol, role))
        };
        find(Role::Free).ok_or(find(Role::Closing).map_or(Error::Full, |_| Error::WouldBlock))
    }

    /// Checks a local address, and picks a port in place of zero.
    pub(super) fn bindable(
        &self,
        protocol: Protocol,
        mut address: SocketAddr,
        now: Instant,
    ) -> Result<SocketAddr> {
        if !address.ip().is_unspecified() && !self.interface.has_ip_addr(address.ip()) {
            return Err(Error::AddrNotAvailable);
        }
        let slots = self.slots.iter().filter(|slot| slot.protocol == protocol);
        let bound = slots.filter_map(|slot| match (slot.role, protocol) {
            (Role::Open, Protocol::Udp) => slot.session.local,
            // A connection's port may be bound explicitly, but is never picked automatically.
            (Role::Open | Role::Closing, _) if address.port() == 0 => slot.session.local,
            _ => None,
        });
        let listening = self.listeners.iter().flatten().filter(|_| protocol == Protocol::Tcp);
        let taken = bound.chain(listening.map(|listener| listener.address));
        let is_free = |port: &u16| !taken.clone().any(|other| other.port() == *port);
        let port = if address.port() == 0 {
            // Start from the clock, so that a reboot does not reuse the last connection's port.
            let start = (now.as_nanos() >> 10) as u16;
            (0..=!FIRST_DYNAMIC_PORT)
                .map(|step| start.wrapping_add(step) | FIRST_DYNAMIC_PORT)
                .find(is_free)
        } else {
            Some(address.port()).filter(is_free)
        };
        address.set_port(port.ok_or(Error::AddrInUse)?);
        Ok(address)
    }

    fn streams(&mut self, mut f: impl FnMut(&mut Slot, &mut tcp::Socket<'static>)) {
        for slot in self.slots.iter_mut().filter(|slot| slot.protocol == Protocol::Tcp) {
            let socket = self.sockets.get_mut(slot.handle);
            f(slot, socket);
        }
    }

    /// Frees the sockets that have finished.
    pub(super) fn recycle(&mut self, now: Instant) {
        self.streams(|slot, socket| {
            let done = socket.remote_endpoint().is_none()
                || slot.role == Role::Closing && socket.state() == State::TimeWait;
            if slot.role != Role::Open && done {
                slot.release();
            } else if socket.is_active() {
                slot.session.arrived.get_or_insert(now);
            }
        });
        for slot in self.slots.iter_mut().filter(|slot| slot.protocol == Protocol::Udp) {
            if slot.role == Role::Closing && slot.session.unsent.is_none() {
                self.sockets.get_mut::<udp::Socket>(slot.handle).close();
                slot.release();
            }
        }
        self.free_listening();
    }

    /// Frees the sockets that are still listening, having got no connection.
    fn free_listening(&mut self) {
        self.streams(|slot, socket| {
            if socket.is_listening() {
                socket.close();
                slot.release();
            }
        });
    }

    fn is_connected(&self, ends: &Ends) -> bool {
        self.slots.iter().filter(|slot| slot.protocol == Protocol::Tcp).any(|slot| {
            let socket = self.sockets.get::<tcp::Socket>(slot.handle);
            socket.is_open()
                && socket.local_endpoint() == Some(ends.local)
                && socket.remote_endpoint() == Some(ends.remote)
        })
    }

    /// Makes a free socket listen for each listener whose backlog has room, starting with the one
    /// that the packet with these `ends` is for. One each is enough, since only one packet is
    /// received before they are freed again.
    #[inline(never)]
    pub(super) fn listen_on_free(&mut self, ends: Option<&Ends>) {
        // smoltcp gives a repeated SYN to the first socket that will have it, even one that listens.
        // That would then reset the connection which the first SYN made.
        if ends.is_some_and(|ends| self.is_connected(ends)) {
            return;
        }
        let port = ends.map(|ends| ends.local.port);
        let all = self.listeners.iter().enumerate();
        let all = all.filter_map(|(index, listener)| Some((index, listener.as_ref()?)));
        let wanted = |(_, listener): &(usize, &Listener)| Some(listener.address.port()) == port;
        for (index, listener) in all.clone().filter(wanted).chain(all.filter(|one| !wanted(one))) {
            let held = self.slots.iter().filter(|slot| slot.role == Role::Backlog(index)).count();
            let free = |slot: &&mut Slot| (slot.protocol, slot.role) == (Protocol::Tcp, Role::Free);
            if let Some(slot) = self.slots.iter_mut().find(free).filter(|_| held < listener.backlog)
            {
                let socket = self.sockets.get_mut::<tcp::Socket>(slot.handle);
                listener.options.apply(socket);
                if socket.listen(endpoint(listener.address)).is_ok() {
                    slot.role = Role::Backlog(index);
                }
            }
        }
    }
}

impl Slot {
    pub(super) fn release(&mut self) {
        (self.role, self.session) = (Role::Free, Session::default());
    }
}

pub(super) fn endpoint(address: SocketAddr) -> IpListenEndpoint {
    if address.ip().is_unspecified() { address.port().into() } else { address.into() }
}
