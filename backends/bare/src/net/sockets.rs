//! The socket calls.

use core::net::{Ipv4Addr, SocketAddr};
use core::time::Duration;

use cokern::kernel::Wait;
use cokern::net::{BindOptions, Direction, Readiness, Shutdown, SocketId, SocketOption, Sockets};
use cokern::{Cx, Error, Instant, LARGE_FRAME, Result, probe_stack};
use smoltcp::socket::tcp::{self, State};
use smoltcp::socket::udp;
use smoltcp::wire::{IPV4_HEADER_LEN, IPV6_HEADER_LEN, IpEndpoint, UDP_HEADER_LEN};

use super::Network;
use super::deadlines::{PEER_TIMEOUT, SEND_LIMIT};
use super::options::Options;
use super::table::{Listener, Protocol, Role, Table, Unsent, endpoint};

const ONE_TURN: Duration = Duration::from_millis(10);

impl<const N: usize> Sockets for Network<N> {
    fn listen(&self, cx: &Cx, address: SocketAddr, options: &BindOptions) -> Result<SocketId> {
        check(options)?;
        self.change(|table| {
            let address = table.bindable(Protocol::Tcp, address, cx.now())?;
            let index = table.listeners.iter().position(Option::is_none).ok_or(Error::Full)?;
            let id = table.new_id(N + index);
            let backlog = options.backlog.map_or(N, |backlog| backlog.max(1) as usize);
            let (options, generation) = (Options::default(), id.generation());
            table.listeners[index] = Some(Listener { address, backlog, options, generation });
            Ok(id)
        })
    }

    fn accept(&self, cx: &Cx, id: SocketId, wait: &Wait<'_>) -> Result<(SocketId, SocketAddr)> {
        self.retry(cx, wait, |table| table.accept(id, cx.now()))
    }

    fn connect(&self, cx: &Cx, address: SocketAddr, wait: &Wait<'_>) -> Result<SocketId> {
        let id = self.retry(cx, wait, |table| table.start_connecting(address, cx.now()))?;
        let start = cx.now();
        let connected = self.retry(cx, wait, |table| match table.stream(id)?.0.state() {
            State::SynSent | State::SynReceived => Err(Error::WouldBlock),
            State::Closed if cx.now() - start >= PEER_TIMEOUT => Err(Error::ConnectionTimedOut),
            State::Closed => Err(Error::ConnectionRefused),
            _ => Ok(id),
        });
        connected.inspect_err(|_| self.close(cx, id))
    }

    fn recv(&self, cx: &Cx, id: SocketId, buffer: &mut [u8], wait: &Wait<'_>) -> Result<usize> {
        self.retry(cx, wait, |table| table.receive(id, |socket| socket.recv_slice(buffer)))
    }

    fn peek(&self, cx: &Cx, id: SocketId, buffer: &mut [u8], wait: &Wait<'_>) -> Result<usize> {
        self.retry(cx, wait, |table| {
            // `peek_slice` does not report the end of the stream, so ask `peek` first.
            table.receive(id, |socket| {
                socket.peek(0).map(drop).and_then(|()| socket.peek_slice(buffer))
            })
        })
    }

    fn send(&self, cx: &Cx, id: SocketId, data: &[u8], wait: &Wait<'_>) -> Result<usize> {
        self.retry(cx, wait, |table| table.send(id, data))
    }

    fn shutdown(&self, cx: &Cx, id: SocketId, how: Shutdown) -> Result<()> {
        self.change(|table| {
            let (socket, session) = table.stream(id)?;
            if !socket.is_open() {
                return Err(Error::NotConnected);
            }
            session.read_shut |= how != Shutdown::Write;
            session.write_shut |= how != Shutdown::Read;
            if session.write_shut {
                session.fin_overdue_at.get_or_insert(cx.now() + PEER_TIMEOUT);
                socket.close();
            }
            Ok(())
        })?;
        self.waiters.notify_all();
        Ok(())
    }

    fn close(&self, _: &Cx, id: SocketId) {
        if self.change(|table| table.close(id)).is_ok() {
            self.waiters.notify_all();
        }
    }

    fn local_addr(&self, _: &Cx, id: SocketId) -> Result<SocketAddr> {
        let mut table = self.table.borrow_mut();
        let listening = table.listener(id).map(|(_, listener)| listener.address);
        listening.or_else(|_| table.slot(id)?.session.local.ok_or(Error::NotConnected))
    }

    fn peer_addr(&self, _: &Cx, id: SocketId) -> Result<SocketAddr> {
        self.table.borrow_mut().slot(id)?.session.peer.ok_or(Error::NotConnected)
    }

    fn bind_udp(&self, cx: &Cx, address: SocketAddr, options: &BindOptions) -> Result<SocketId> {
        check(options)?;
        self.change(|table| {
            let address = table.bindable(Protocol::Udp, address, cx.now())?;
            let index = table.free_slot(Protocol::Udp).map_err(|_| Error::Full)?;
            let socket = table.sockets.get_mut::<udp::Socket>(table.slots[index].handle);
            socket.set_hop_limit(Some(Options::default().ttl));
            socket.bind(endpoint(address)).map_err(|_| Error::InvalidInput)?;
            Ok(table.open(index, address, None))
        })
    }

    fn connect_udp(&self, _: &Cx, id: SocketId, peer: SocketAddr) -> Result<()> {
        self.table.borrow_mut().datagrams(id).map(|(_, session)| session.peer = Some(peer))
    }

    fn recv_from(
        &self,
        cx: &Cx,
        id: SocketId,
        buffer: &mut [u8],
        wait: &Wait<'_>,
    ) -> Result<(usize, SocketAddr)> {
        self.retry(cx, wait, |table| table.take_datagram(id, buffer))
    }

    fn peek_from(
        &self,
        cx: &Cx,
        id: SocketId,
        buffer: &mut [u8],
        wait: &Wait<'_>,
    ) -> Result<(usize, SocketAddr)> {
        self.retry(cx, wait, |table| table.peek_datagram(id, buffer))
    }

    fn send_to(
        &self,
        cx: &Cx,
        id: SocketId,
        data: &[u8],
        target: Option<SocketAddr>,
        wait: &Wait<'_>,
    ) -> Result<usize> {
        self.retry(cx, wait, |table| table.queue_datagram(id, data, target, cx.now()))?;
        let sent = |table: &mut Table<N>| table.slot(id)?.session.check_sent();
        let outcome = self.retry(cx, wait, sent).or_else(|error| {
            if matches!(error, Error::Cancelled | Error::TimedOut) {
                self.last_try_to_send(cx, id, error)
            } else {
                Err(error)
            }
        });
        outcome.map(|()| data.len())
    }

    fn readiness(
        &self,
        _: &Cx,
        id: SocketId,
        direction: Direction,
        _: bool,
    ) -> Result<Readiness<'_>> {
        let would_wait = self.table.borrow_mut().would_wait(id, direction)?;
        Ok(if would_wait { Readiness::pending(&self.waiters) } else { Readiness::ready() })
    }

    fn try_accept(&self, cx: &Cx, id: SocketId) -> Result<(SocketId, SocketAddr)> {
        self.change(|table| table.accept(id, cx.now()))
    }

    fn try_recv(&self, _: &Cx, id: SocketId, buffer: &mut [u8]) -> Result<usize> {
        self.change(|table| table.receive(id, |socket| socket.recv_slice(buffer)))
    }

    fn try_send(&self, _: &Cx, id: SocketId, data: &[u8]) -> Result<usize> {
        self.change(|table| table.send(id, data))
    }

    fn try_recv_from(
        &self,
        _: &Cx,
        id: SocketId,
        buffer: &mut [u8],
    ) -> Result<(usize, SocketAddr)> {
        self.change(|table| table.take_datagram(id, buffer))
    }

    fn try_send_to(
        &self,
        cx: &Cx,
        id: SocketId,
        data: &[u8],
        target: Option<SocketAddr>,
    ) -> Result<usize> {
        self.change(|table| table.queue_datagram(id, data, target, cx.now())).map(|()| data.len())
    }

    fn option(&self, _: &Cx, id: SocketId, option: SocketOption) -> Result<u32> {
        self.table.borrow_mut().options(id)?.get(option)
    }

    fn set_option(&self, cx: &Cx, id: SocketId, option: SocketOption, value: u32) -> Result<()> {
        self.change(|table| {
            let mut options = table.options(id)?;
            options.set(option, value)?;
            table.set_options(id, options, cx.now())
        })
    }
}

impl<const N: usize> Network<N> {
    /// Gives the network's task one turn to send the datagram of a call that has been interrupted
    /// with `error`, since a send that need not wait succeeds even then. Otherwise withdraws it.
    #[inline(never)]
    fn last_try_to_send(&self, cx: &Cx, id: SocketId, error: Error) -> Result<()> {
        // The limit is for a network whose task has ended.
        let turn = Wait::new("UdpSocket::send_to").uncancellable().until(cx.now() + ONE_TURN);
        self.activity.raise();
        _ = self.waiters.wait(cx, &turn);
        self.activity.raise();
        let table = &mut *self.table.borrow_mut();
        let session = &mut table.slot(id)?.session;
        session.check_sent().map_err(|failure| {
            if failure != Error::WouldBlock {
                return failure;
            }
            session.give_up_datagram();
            error
        })
    }
}

fn check(options: &BindOptions) -> Result<()> {
    if options.reuse_port || options.only_v6 == Some(true) {
        Err(Error::Unsupported)
    } else {
        Ok(())
    }
}

impl<const N: usize> Table<N> {
    fn start_connecting(&mut self, peer: SocketAddr, now: Instant) -> Result<SocketId> {
        let port = self.bindable(Protocol::Tcp, (Ipv4Addr::UNSPECIFIED, 0).into(), now)?.port();
        let index = self.free_slot(Protocol::Tcp)?;
        let socket = self.sockets.get_mut::<tcp::Socket>(self.slots[index].handle);
        Options::default().apply(socket);
        let started = socket.connect(self.interface.context(), peer, port);
        let local = started.ok().and(socket.local_endpoint()).ok_or(Error::AddrNotAvailable)?;
        Ok(self.open(index, local.into(), Some(peer)))
    }

    /// The slot of the connection that has waited longest at a listener.
    fn oldest_connection(&self, listener: usize) -> Option<usize> {
        let role = Role::Backlog(listener);
        let waiting = self.slots.iter().enumerate().filter(|(_, slot)| {
            slot.role == role && self.sockets.get::<tcp::Socket>(slot.handle).may_send()
        });
        let arrivals = waiting.filter_map(|(index, slot)| Some((slot.session.arrived?, index)));
        arrivals.min().map(|(_, index)| index)
    }

    #[inline(always)]
    fn accept(&mut self, id: SocketId, now: Instant) -> Result<(SocketId, SocketAddr)> {
        probe_stack(LARGE_FRAME);
        self.take_oldest_connection(id, now)
    }

    #[inline(never)]
    fn take_oldest_connection(
        &mut self,
        id: SocketId,
        now: Instant,
    ) -> Result<(SocketId, SocketAddr)> {
        let (listener, Listener { options, .. }) = self.listener(id)?;
        let index = self.oldest_connection(listener).ok_or(Error::WouldBlock)?;
        let socket = self.sockets.get::<tcp::Socket>(self.slots[index].handle);
        let (local, peer) =
            socket.local_endpoint().zip(socket.remote_endpoint()).ok_or(Error::WouldBlock)?;
        let stream = self.open(index, local.into(), Some(peer.into()));
        self.set_options(stream, options, now).map(|()| (stream, peer.into()))
    }

    fn would_wait(&mut self, id: SocketId, direction: Direction) -> Result<bool> {
        if let Ok((listener, _)) = self.listener(id) {
            return Ok(direction == Direction::Write || self.oldest_connection(listener).is_none());
        }
        Ok(match (self.slot(id)?.protocol, direction) {
            (Protocol::Tcp, Direction::Read) => {
                self.receive(id, |socket| socket.peek(1).map(<[u8]>::len)) == Err(Error::WouldBlock)
            }
            (Protocol::Tcp, Direction::Write) => {
                let (socket, _) = self.stream(id)?;
                socket.may_send() && !socket.can_send()
            }
            (Protocol::Udp, Direction::Read) => self.peek_datagram(id, &mut []).is_err(),
            (Protocol::Udp, Direction::Write) => {
                self.mtu.is_none() || self.slot(id)?.session.unsent.is_some()
            }
        })
    }

    fn options(&mut self, id: SocketId) -> Result<Options> {
        let listening = self.listener(id).map(|(_, listener)| listener.options);
        listening.or_else(|_| Ok(self.slot(id)?.session.options))
    }

    fn set_options(&mut self, id: SocketId, options: Options, now: Instant) -> Result<()> {
        if let Ok((index, listener)) = self.listener(id) {
            self.listeners[index] = Some(Listener { options, ..listener });
        } else if let Ok((socket, session)) = self.datagrams(id) {
            socket.set_hop_limit(Some(options.ttl));
            session.options = options;
        } else {
            let (socket, session) = self.stream(id)?;
            options.apply(socket);
            session.options = options;
            session.probing_since =
                options.keep_alive.then(|| session.probing_since.unwrap_or(now));
        }
        Ok(())
    }

    fn receive(
        &mut self,
        id: SocketId,
        take: impl FnOnce(&mut tcp::Socket<'static>) -> Result<usize, tcp::RecvError>,
    ) -> Result<usize> {
        let (socket, session) = self.stream(id)?;
        match take(socket) {
            Ok(0) if !session.read_shut => Err(Error::WouldBlock),
            Ok(count) => Ok(count),
            Err(tcp::RecvError::Finished) => Ok(0),
            Err(tcp::RecvError::InvalidState) if session.finished => Ok(0),
            Err(tcp::RecvError::InvalidState) => Err(Error::ConnectionReset),
        }
    }

    fn send(&mut self, id: SocketId, data: &[u8]) -> Result<usize> {
        let (socket, session) = self.stream(id)?;
        match socket.send_slice(data) {
            Ok(0) => Err(Error::WouldBlock),
            Ok(count) => Ok(count),
            Err(_) if session.write_shut => Err(Error::BrokenPipe),
            Err(_) => Err(Error::ConnectionReset),
        }
    }

    /// Queues at most one datagram: behind a stuck one, others would be stuck too.
    fn queue_datagram(
        &mut self,
        id: SocketId,
        data: &[u8],
        target: Option<SocketAddr>,
        now: Instant,
    ) -> Result<()> {
        let (mtu, has_ipv4) = (self.mtu, self.interface.ipv4_addr().is_some());
        let (socket, session) = self.datagrams(id)?;
        let target = target.or(session.peer).ok_or(Error::NotConnected)?;
        // smoltcp panics on a packet with one IPv4 and one IPv6 address.
        let local = session.local.filter(|local| !local.ip().is_unspecified());
        let mixed = local.is_some_and(|local| local.is_ipv4() != target.is_ipv4());
        let header = if target.is_ipv4() { IPV4_HEADER_LEN } else { IPV6_HEADER_LEN };
        let oversized = data.len() > socket.payload_send_capacity()
            || header + UDP_HEADER_LEN + data.len() > mtu.ok_or(Error::WouldBlock)?;
        if mixed || oversized {
            return Err(Error::InvalidInput);
        }
        // smoltcp would drop it in silence.
        if target.is_ipv4() && local.is_none() && !has_ipv4 {
            return Err(Error::HostUnreachable);
        }
        session.check_sent()?;
        socket.send_slice(data, IpEndpoint::from(target)).map_err(|error| match error {
            udp::SendError::BufferFull => Error::WouldBlock,
            udp::SendError::Unaddressable => Error::InvalidInput,
        })?;
        session.unsent = Some(if data.is_empty() { Unsent::Empty } else { Unsent::Bytes });
        session.discard_at = Some(now + SEND_LIMIT);
        Ok(())
    }

    fn take_datagram(&mut self, id: SocketId, buffer: &mut [u8]) -> Result<(usize, SocketAddr)> {
        let datagram = self.peek_datagram(id, buffer)?;
        _ = self.datagrams(id)?.0.recv();
        Ok(datagram)
    }

    /// Copies the next datagram. A connected socket first drops those that are not from its peer.
    fn peek_datagram(&mut self, id: SocketId, buffer: &mut [u8]) -> Result<(usize, SocketAddr)> {
        let (socket, session) = self.datagrams(id)?;
        loop {
            let (data, header) = socket.peek().map_err(|_| Error::WouldBlock)?;
            let (count, sender) = (data.len().min(buffer.len()), header.endpoint);
            // Compared as smoltcp's addresses, which have no scope or flow label.
            if session.peer.is_none_or(|peer| IpEndpoint::from(peer) == sender) {
                buffer[..count].copy_from_slice(&data[..count]);
                return Ok((count, sender.into()));
            }
            _ = socket.recv();
        }
    }

    fn close(&mut self, id: SocketId) -> Result<()> {
        if let Ok((index, _)) = self.listener(id) {
            self.listeners[index] = None;
            for slot in self.slots.iter_mut().filter(|slot| slot.role == Role::Backlog(index)) {
                self.sockets.get_mut::<tcp::Socket>(slot.handle).abort();
                slot.role = Role::Closing;
            }
            return Ok(());
        }
        if let Ok((socket, session)) = self.datagrams(id) {
            if session.unsent.is_none() {
                socket.close();
                return self.slot(id).map(|slot| slot.release());
            }
        } else {
            let (socket, session) = self.stream(id)?;
            if session.options.reset_on_close { socket.abort() } else { socket.close() }
        }
        self.slot(id)?.role = Role::Closing;
        Ok(())
    }
}
