//! The socket calls.

use core::net::{Ipv4Addr, SocketAddr};

use cokern::kernel::Wait;
use cokern::net::{BindOptions, Shutdown, SocketId, SocketOption, Sockets};
use cokern::{Cx, Error, Instant, Result};
use smoltcp::socket::tcp::{self, State};
use smoltcp::socket::udp;

use super::Network;
use super::table::{Listener, PATIENCE, Protocol, Role, Table, endpoint, reset_options};

/// smoltcp's own default.
const DEFAULT_TTL: u8 = 64;

impl<const N: usize> Sockets for Network<N> {
    fn listen(&self, cx: &Cx, address: SocketAddr, options: &BindOptions) -> Result<SocketId> {
        check(options)?;
        self.change(|table| {
            let address = table.bindable(Protocol::Tcp, address, cx.now())?;
            let index = table.listeners.iter().position(Option::is_none).ok_or(Error::Full)?;
            let id = table.new_id(N + index);
            let backlog = options.backlog.map_or(N, |backlog| backlog.max(1) as usize);
            table.listeners[index] =
                Some(Listener { address, backlog, generation: id.generation() });
            Ok(id)
        })
    }

    fn accept(&self, cx: &Cx, id: SocketId, wait: &Wait<'_>) -> Result<(SocketId, SocketAddr)> {
        self.retry(cx, wait, |table| {
            let role = Role::Backlog(table.listener(id)?.0);
            let waiting = table.slots.iter().enumerate().filter(|(_, slot)| slot.role == role);
            let connected = waiting.filter_map(|(index, slot)| {
                let socket = table.sockets.get::<tcp::Socket>(slot.handle);
                let ends = socket.local_endpoint().zip(socket.remote_endpoint());
                Some((slot.session.arrived?, index, ends.filter(|_| socket.may_send())?))
            });
            let (_, index, (local, peer)) =
                connected.min_by_key(|one| one.0).ok_or(Error::WouldBlock)?;
            Ok((table.open(index, local.into(), Some(peer.into())), peer.into()))
        })
    }

    fn connect(&self, cx: &Cx, address: SocketAddr, wait: &Wait<'_>) -> Result<SocketId> {
        let id = self.retry(cx, wait, |table| table.start_connecting(address, cx.now()))?;
        let start = cx.now();
        let connected = self.retry(cx, wait, |table| match table.stream(id)?.0.state() {
            State::SynSent | State::SynReceived => Err(Error::WouldBlock),
            State::Closed if cx.now() - start >= PATIENCE => Err(Error::ConnectionTimedOut),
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
            // `peek_slice` alone does not tell of the end of the stream.
            table.receive(id, |socket| {
                socket.peek(0).map(drop).and_then(|()| socket.peek_slice(buffer))
            })
        })
    }

    fn send(&self, cx: &Cx, id: SocketId, data: &[u8], wait: &Wait<'_>) -> Result<usize> {
        self.retry(cx, wait, |table| {
            let (socket, session) = table.stream(id)?;
            match socket.send_slice(data) {
                Ok(0) => Err(Error::WouldBlock),
                Ok(count) => Ok(count),
                Err(_) if session.write_shut => Err(Error::BrokenPipe),
                Err(_) => Err(Error::ConnectionReset),
            }
        })
    }

    fn shutdown(&self, _: &Cx, id: SocketId, how: Shutdown) -> Result<()> {
        self.change(|table| {
            let (socket, session) = table.stream(id)?;
            session.read_shut |= how != Shutdown::Write;
            session.write_shut |= how != Shutdown::Read;
            if session.write_shut {
                socket.close();
            }
            Ok(())
        })?;
        self.waiters.notify_all();
        Ok(())
    }

    fn close(&self, cx: &Cx, id: SocketId) {
        if self.change(|table| table.close(id, cx.now())).is_ok() {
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
            socket.set_hop_limit(None);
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
        self.retry(cx, wait, |table| {
            let datagram = table.peek_datagram(id, buffer)?;
            _ = table.datagrams(id)?.0.recv();
            Ok(datagram)
        })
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
        self.retry(cx, wait, |table| {
            let (socket, session) = table.datagrams(id)?;
            let target = target.or(session.peer).ok_or(Error::NotConnected)?;
            // smoltcp panics on a packet whose addresses are of two versions.
            let local = session.local.filter(|local| !local.ip().is_unspecified());
            if local.is_some_and(|local| local.is_ipv4() != target.is_ipv4()) {
                return Err(Error::InvalidInput);
            }
            match socket.send_slice(data, smoltcp::wire::IpEndpoint::from(target)) {
                Ok(()) => session.unsent = true,
                Err(udp::SendError::BufferFull) if data.len() <= socket.payload_send_capacity() => {
                    return Err(Error::WouldBlock);
                }
                Err(_) => return Err(Error::InvalidInput),
            }
            Ok(data.len())
        })
    }

    fn option(&self, _: &Cx, id: SocketId, option: SocketOption) -> Result<u32> {
        let mut table = self.table.borrow_mut();
        if let (SocketOption::Ttl, Ok((socket, _))) = (option, table.datagrams(id)) {
            return Ok(socket.hop_limit().unwrap_or(DEFAULT_TTL).into());
        }
        let (socket, session) = table.stream(id)?;
        Ok(match option {
            SocketOption::NoDelay => (!socket.nagle_enabled()).into(),
            SocketOption::KeepAlive => socket.keep_alive().is_some().into(),
            SocketOption::ResetOnClose => session.reset_on_close.into(),
            SocketOption::Ttl => socket.hop_limit().unwrap_or(DEFAULT_TTL).into(),
            _ => return Err(Error::Unsupported),
        })
    }

    fn set_option(&self, cx: &Cx, id: SocketId, option: SocketOption, value: u32) -> Result<()> {
        let ttl = u8::try_from(value).ok().filter(|ttl| *ttl > 0).ok_or(Error::InvalidInput);
        let on = value != 0;
        self.change(|table| {
            if let (SocketOption::Ttl, Ok((socket, _))) = (option, table.datagrams(id)) {
                return ttl.map(|ttl| socket.set_hop_limit(Some(ttl)));
            }
            let (socket, session) = table.stream(id)?;
            match option {
                SocketOption::NoDelay => socket.set_nagle_enabled(!on),
                SocketOption::KeepAlive => {
                    socket.set_keep_alive(on.then_some((PATIENCE / 4).into()));
                    session.probing_since = on.then(|| cx.now());
                }
                SocketOption::ResetOnClose => session.reset_on_close = on,
                SocketOption::Ttl => socket.set_hop_limit(Some(ttl?)),
                _ => return Err(Error::Unsupported),
            }
            Ok(())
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
        reset_options(socket);
        let started = socket.connect(self.interface.context(), peer, port);
        let local = started.ok().and(socket.local_endpoint()).ok_or(Error::AddrNotAvailable)?;
        Ok(self.open(index, local.into(), Some(peer)))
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
            Err(tcp::RecvError::InvalidState) => Err(Error::ConnectionReset),
        }
    }

    /// Copies the next datagram, after dropping those that a connected socket must not hear.
    fn peek_datagram(&mut self, id: SocketId, buffer: &mut [u8]) -> Result<(usize, SocketAddr)> {
        let (socket, session) = self.datagrams(id)?;
        loop {
            let (data, header) = socket.peek().map_err(|_| Error::WouldBlock)?;
            let (count, sender) = (data.len().min(buffer.len()), header.endpoint.into());
            if session.peer.is_none_or(|peer| peer == sender) {
                buffer[..count].copy_from_slice(&data[..count]);
                return Ok((count, sender));
            }
            _ = socket.recv();
        }
    }

    fn close(&mut self, id: SocketId, now: Instant) -> Result<()> {
        if let Ok((index, _)) = self.listener(id) {
            self.listeners[index] = None;
            for slot in self.slots.iter_mut().filter(|slot| slot.role == Role::Backlog(index)) {
                self.sockets.get_mut::<tcp::Socket>(slot.handle).abort();
                slot.role = Role::Closing;
            }
            return Ok(());
        }
        if let Ok((socket, session)) = self.datagrams(id) {
            if socket.send_queue() == 0 && !session.unsent {
                socket.close();
                return self.slot(id).map(|slot| slot.release());
            }
        } else {
            let (socket, session) = self.stream(id)?;
            if session.reset_on_close { socket.abort() } else { socket.close() }
        }
        let slot = self.slot(id)?;
        (slot.role, slot.session.abort_at) = (Role::Closing, Some(now + PATIENCE));
        Ok(())
    }
}
