//! The socket trait, on the table.

use std::io::{self, IoSlice};
use std::net::{self, IpAddr, SocketAddr};

use cokern::kernel::Wait;
use cokern::net::Direction::{self, Read, Write};
use cokern::net::{BindOptions, Multicast, Readiness, Shutdown, SocketId, SocketOption, Sockets};
use cokern::{Cx, Result};
use socket2::{Domain, SockRef, Socket, Type};

use super::{Kind, WatchedSockets, calls};
use crate::blocking;
use crate::sys::{self, socket_options};

/// Without a `wait`, a call does not park.
impl WatchedSockets {
    fn at_once<T>(&self, id: SocketId, call: impl FnOnce(&Socket) -> io::Result<T>) -> Result<T> {
        self.get(id)?.with_fd(|fd| Ok(call(&SockRef::from(&fd))?))
    }

    fn accept_with(
        &self,
        cx: &Cx,
        id: SocketId,
        wait: Option<&Wait<'_>>,
    ) -> Result<(SocketId, SocketAddr)> {
        let listener = self.get(id)?;
        let (fd, peer) = listener.transfer(cx, Read, wait, calls::accept)?;
        let (peer, id) = (calls::ip_address(peer)?, self.insert(fd, listener.kind)?);
        // It inherits the listener's options.
        self.get(id)?.exposed.set(listener.exposed.get());
        Ok((id, peer))
    }

    #[inline(always)]
    fn recv_with(
        &self,
        cx: &Cx,
        id: SocketId,
        buffer: &mut [u8],
        wait: Option<&Wait<'_>>,
    ) -> Result<usize> {
        let slot = self.get(id)?;
        let count = slot.transfer(cx, Read, wait, |fd| calls::recv(fd, slot.kind, buffer))?;
        let is_open = !slot.is_shut[Read as usize].get();
        slot.is_drained
            .set((1..buffer.len()).contains(&count) && slot.kind == Kind::Tcp && is_open);
        Ok(count)
    }

    #[inline(always)]
    fn send_with(
        &self,
        cx: &Cx,
        id: SocketId,
        data: &[u8],
        wait: Option<&Wait<'_>>,
    ) -> Result<usize> {
        let slot = self.get(id)?;
        slot.transfer(cx, Write, wait, |fd| calls::send(fd, slot.kind, data))
    }
}

impl Sockets for WatchedSockets {
    fn listen(&self, _: &Cx, address: SocketAddr, options: &BindOptions) -> Result<SocketId> {
        self.insert(sys::bind(address, Type::STREAM, options)?, Kind::Tcp)
    }

    fn accept(&self, cx: &Cx, id: SocketId, wait: &Wait<'_>) -> Result<(SocketId, SocketAddr)> {
        self.accept_with(cx, id, Some(wait))
    }

    fn connect(&self, cx: &Cx, address: SocketAddr, wait: &Wait<'_>) -> Result<SocketId> {
        let socket = sys::open_socket(Domain::for_address(address), Type::STREAM)?;
        calls::start_connecting(&socket, address)?;
        let id = self.insert(socket.into(), Kind::Tcp)?;
        let connected = self.get(id)?.transfer(cx, Write, Some(wait), calls::finish_connecting);
        connected.map(|()| id).inspect_err(|_| self.close(cx, id))
    }

    fn recv(&self, cx: &Cx, id: SocketId, buffer: &mut [u8], wait: &Wait<'_>) -> Result<usize> {
        self.recv_with(cx, id, buffer, Some(wait))
    }

    fn send(&self, cx: &Cx, id: SocketId, data: &[u8], wait: &Wait<'_>) -> Result<usize> {
        self.send_with(cx, id, data, Some(wait))
    }

    fn shutdown(&self, cx: &Cx, id: SocketId, how: Shutdown) -> Result<()> {
        let (how, directions) = match how {
            Shutdown::Read => (net::Shutdown::Read, &[Read][..]),
            Shutdown::Write => (net::Shutdown::Write, &[Write][..]),
            Shutdown::Both => (net::Shutdown::Both, &[Read, Write][..]),
        };
        self.at_once(id, |socket| calls::shutdown(socket, how))?;
        let slot = self.get(id)?;
        directions.iter().for_each(|&direction| slot.is_shut[direction as usize].set(true));
        slot.is_drained.set(false);
        // Not every system has an event for this.
        cx.wake_source(slot.source);
        Ok(())
    }

    fn close(&self, cx: &Cx, id: SocketId) {
        let may_linger =
            self.get(id).is_ok_and(|slot| slot.exposed.get() && slot.kind == Kind::Tcp);
        if let Some(fd) = self.remove(cx, id).ok().filter(|_| may_linger) {
            blocking::close_socket(fd);
        }
    }

    fn local_addr(&self, _: &Cx, id: SocketId) -> Result<SocketAddr> {
        calls::ip_address(self.at_once(id, Socket::local_addr)?)
    }

    fn peer_addr(&self, _: &Cx, id: SocketId) -> Result<SocketAddr> {
        calls::ip_address(self.at_once(id, Socket::peer_addr)?)
    }

    fn peek(&self, cx: &Cx, id: SocketId, buffer: &mut [u8], wait: &Wait<'_>) -> Result<usize> {
        self.get(id)?.transfer(cx, Read, Some(wait), |fd| calls::peek(fd, buffer))
    }

    fn send_vectored(
        &self,
        cx: &Cx,
        id: SocketId,
        data: &[IoSlice<'_>],
        wait: &Wait<'_>,
    ) -> Result<usize> {
        let slot = self.get(id)?;
        slot.transfer(cx, Write, Some(wait), |fd| calls::send_vectored(fd, slot.kind, data))
    }

    fn bind_udp(&self, _: &Cx, address: SocketAddr, options: &BindOptions) -> Result<SocketId> {
        self.insert(sys::bind(address, Type::DGRAM, options)?, Kind::Socket)
    }

    fn connect_udp(&self, _: &Cx, id: SocketId, peer: SocketAddr) -> Result<()> {
        self.at_once(id, |socket| socket.connect(&peer.into()))
    }

    fn recv_from(
        &self,
        cx: &Cx,
        id: SocketId,
        buffer: &mut [u8],
        wait: &Wait<'_>,
    ) -> Result<(usize, SocketAddr)> {
        self.get(id)?.transfer(cx, Read, Some(wait), |fd| calls::recv_from(fd, buffer))
    }

    fn peek_from(
        &self,
        cx: &Cx,
        id: SocketId,
        buffer: &mut [u8],
        wait: &Wait<'_>,
    ) -> Result<(usize, SocketAddr)> {
        self.get(id)?.transfer(cx, Read, Some(wait), |fd| calls::peek_from(fd, buffer))
    }

    fn send_to(
        &self,
        cx: &Cx,
        id: SocketId,
        data: &[u8],
        target: Option<SocketAddr>,
        wait: &Wait<'_>,
    ) -> Result<usize> {
        self.get(id)?.transfer(cx, Write, Some(wait), |fd| calls::send_to(fd, data, target))
    }

    fn readiness(
        &self,
        cx: &Cx,
        id: SocketId,
        direction: Direction,
        _: bool,
    ) -> Result<Readiness<'_>> {
        self.get(id)?.readiness(cx, direction)
    }

    fn try_accept(&self, cx: &Cx, id: SocketId) -> Result<(SocketId, SocketAddr)> {
        self.accept_with(cx, id, None)
    }

    fn try_recv(&self, cx: &Cx, id: SocketId, buffer: &mut [u8]) -> Result<usize> {
        self.recv_with(cx, id, buffer, None)
    }

    fn try_send(&self, cx: &Cx, id: SocketId, data: &[u8]) -> Result<usize> {
        self.send_with(cx, id, data, None)
    }

    fn try_recv_from(
        &self,
        _: &Cx,
        id: SocketId,
        buffer: &mut [u8],
    ) -> Result<(usize, SocketAddr)> {
        self.get(id)?.with_fd(|fd| calls::recv_from(fd, buffer))
    }

    fn try_send_to(
        &self,
        _: &Cx,
        id: SocketId,
        data: &[u8],
        target: Option<SocketAddr>,
    ) -> Result<usize> {
        self.get(id)?.with_fd(|fd| calls::send_to(fd, data, target))
    }

    #[cfg(unix)]
    fn descriptor(&self, _: &Cx, id: SocketId) -> Result<std::rc::Rc<std::os::fd::OwnedFd>> {
        let slot = self.get(id).ok().inspect(|slot| slot.exposed.set(true));
        let open = slot.and_then(|slot| sys::SlotFd::lend(&mut slot.fd.borrow_mut()));
        open.map_or_else(|| sys::placeholder().map(Into::into), Ok)
    }

    fn resolve(
        &self,
        cx: &Cx,
        host: &str,
        found: &mut dyn FnMut(IpAddr),
        wait: &Wait<'_>,
    ) -> Result<()> {
        self.lookup(cx, host, 0, &mut |address| found(address.ip()), wait)
    }

    fn lookup(
        &self,
        cx: &Cx,
        host: &str,
        port: u16,
        found: &mut dyn FnMut(SocketAddr),
        wait: &Wait<'_>,
    ) -> Result<()> {
        blocking::resolve(cx, host, port, wait)
            .map(|addresses| addresses.into_iter().for_each(found))
    }

    fn set_membership(&self, _: &Cx, id: SocketId, group: Multicast, member: bool) -> Result<()> {
        self.get(id)?.with_fd(|fd| socket_options::set_membership(fd, group, member))
    }

    fn option(&self, _: &Cx, id: SocketId, option: SocketOption) -> Result<u32> {
        self.get(id)?.with_fd(|fd| socket_options::get(fd, option))
    }

    fn set_option(&self, _: &Cx, id: SocketId, option: SocketOption, value: u32) -> Result<()> {
        self.get(id)?.with_fd(|fd| socket_options::set(fd, option, value))
    }
}
