//! The socket trait, on Linux's system calls.

use std::io::IoSlice;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::rc::Rc;

use cokern::kernel::Wait;
use cokern::net::Direction::{self, Read, Write};
use cokern::net::{BindOptions, Multicast, Readiness, Shutdown, SocketId, SocketOption, Sockets};
use cokern::{Cx, Result};
use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SocketAddrAny};
use socket2::Type;

use super::device::{try_read_device, try_write_device};
use super::engine::{SEND_FLAGS, send_now};
use super::{Descriptors, Kind, Slot, accept_now, calls, os, try_now};
use crate::blocking;
use crate::sys::{self, socket_options};

impl Descriptors {
    fn at_once<T>(
        &self,
        id: SocketId,
        call: impl FnOnce(BorrowedFd<'_>) -> Result<T, Errno>,
    ) -> Result<T> {
        self.get(id)?.with_fd(|fd| call(fd).map_err(os))
    }

    #[inline(always)]
    fn insert_accepted(
        &self,
        listener: &Slot,
        (fd, peer): (OwnedFd, Option<SocketAddrAny>),
    ) -> Result<(SocketId, SocketAddr)> {
        let (peer, id) = (calls::ip_address(peer)?, self.insert(fd, listener.kind)?);
        // It inherits the listener's options.
        self.get(id)?.exposed.set(listener.exposed.get());
        Ok((id, peer))
    }

    fn when_ready<T>(
        &self,
        cx: &Cx,
        id: SocketId,
        direction: Direction,
        wait: &Wait<'_>,
        call: impl FnMut(BorrowedFd<'_>) -> Result<T>,
    ) -> Result<T> {
        self.engine.when_ready(cx, &*self.get(id)?, direction, wait, call)
    }
}

fn datagram(
    fd: BorrowedFd<'_>,
    buffer: &mut [u8],
    flags: RecvFlags,
) -> Result<(usize, SocketAddr)> {
    let (count, _, sender) = net::recvfrom(fd, buffer, flags | RecvFlags::DONTWAIT).map_err(os)?;
    Ok((count, calls::ip_address(sender)?))
}

fn send_datagram(fd: BorrowedFd<'_>, data: &[u8], target: Option<SocketAddr>) -> Result<usize> {
    match target {
        Some(target) => net::sendto(fd, data, SEND_FLAGS, &target).map_err(os),
        None => send_now(fd, data),
    }
}

impl Sockets for Descriptors {
    fn listen(&self, _: &Cx, address: SocketAddr, options: &BindOptions) -> Result<SocketId> {
        self.insert(sys::bind(address, Type::STREAM, options)?, Kind::Tcp)
    }

    fn accept(&self, cx: &Cx, id: SocketId, wait: &Wait<'_>) -> Result<(SocketId, SocketAddr)> {
        let listener = self.get(id)?;
        self.insert_accepted(&listener, self.engine.accept(cx, &listener, wait)?)
    }

    fn connect(&self, cx: &Cx, address: SocketAddr, wait: &Wait<'_>) -> Result<SocketId> {
        let fd = calls::stream_for(address)?;
        let id = self.insert(fd, Kind::Tcp)?;
        let connected = self.when_ready(cx, id, Write, wait, |fd| calls::connect(fd, address));
        connected
            .and_then(|()| self.engine.connected(&*self.get(id)?))
            .map(|()| id)
            .inspect_err(|_| self.close(cx, id))
    }

    fn recv(&self, cx: &Cx, id: SocketId, buffer: &mut [u8], wait: &Wait<'_>) -> Result<usize> {
        let slot = self.get(id)?;
        if slot.kind.is_socket() {
            return self.engine.recv(cx, &slot, buffer, wait);
        }
        self.engine.read_device(cx, &slot, buffer, wait)
    }

    fn send(&self, cx: &Cx, id: SocketId, data: &[u8], wait: &Wait<'_>) -> Result<usize> {
        let slot = self.get(id)?;
        if slot.kind.is_socket() {
            return self.engine.send(cx, &slot, data, wait);
        }
        self.engine.write_device(cx, &slot, &[IoSlice::new(data)], wait)
    }

    fn shutdown(&self, _: &Cx, id: SocketId, how: Shutdown) -> Result<()> {
        let how = match how {
            Shutdown::Read => net::Shutdown::Read,
            Shutdown::Write => net::Shutdown::Write,
            Shutdown::Both => net::Shutdown::Both,
        };
        let slot = self.get(id)?;
        slot.with_fd(|fd| net::shutdown(fd, how).map_err(os))?;
        // Linux sends no event for this if a Unix socket's buffer is full, so wake the writer here.
        if how != net::Shutdown::Read && slot.kind == Kind::Socket {
            slot.side(Write).set_ready();
        }
        Ok(())
    }

    fn close(&self, cx: &Cx, id: SocketId) {
        let may_linger =
            self.get(id).is_ok_and(|slot| slot.exposed.get() && slot.kind == Kind::Tcp);
        if let Some(fd) = self.remove_to_close(cx, id).ok().filter(|_| may_linger) {
            blocking::close_socket(fd);
        }
    }

    fn local_addr(&self, _: &Cx, id: SocketId) -> Result<SocketAddr> {
        calls::ip_address(Some(self.at_once(id, |fd| net::getsockname(fd))?))
    }

    fn peer_addr(&self, _: &Cx, id: SocketId) -> Result<SocketAddr> {
        calls::ip_address(self.at_once(id, |fd| net::getpeername(fd))?)
    }

    fn peek(&self, cx: &Cx, id: SocketId, buffer: &mut [u8], wait: &Wait<'_>) -> Result<usize> {
        self.when_ready(cx, id, Read, wait, |fd| {
            Ok(net::recv(fd, &mut *buffer, RecvFlags::PEEK | RecvFlags::DONTWAIT).map_err(os)?.0)
        })
    }

    #[inline(never)]
    fn send_vectored(
        &self,
        cx: &Cx,
        id: SocketId,
        data: &[IoSlice<'_>],
        wait: &Wait<'_>,
    ) -> Result<usize> {
        let (data, slot) = (&data[..data.len().min(libc::UIO_MAXIOV as usize)], self.get(id)?);
        if !slot.kind.is_socket() {
            return self.engine.write_device(cx, &slot, data, wait);
        }
        self.engine.when_ready(cx, &slot, Write, wait, |fd| {
            net::sendmsg(fd, data, &mut Default::default(), SEND_FLAGS).map_err(os)
        })
    }

    fn bind_udp(&self, _: &Cx, address: SocketAddr, options: &BindOptions) -> Result<SocketId> {
        self.insert(sys::bind(address, Type::DGRAM, options)?, Kind::Socket)
    }

    fn connect_udp(&self, _: &Cx, id: SocketId, peer: SocketAddr) -> Result<()> {
        self.at_once(id, |fd| net::connect(fd, &peer))
    }

    fn recv_from(
        &self,
        cx: &Cx,
        id: SocketId,
        buffer: &mut [u8],
        wait: &Wait<'_>,
    ) -> Result<(usize, SocketAddr)> {
        self.when_ready(cx, id, Read, wait, |fd| datagram(fd, buffer, RecvFlags::empty()))
    }

    fn peek_from(
        &self,
        cx: &Cx,
        id: SocketId,
        buffer: &mut [u8],
        wait: &Wait<'_>,
    ) -> Result<(usize, SocketAddr)> {
        self.when_ready(cx, id, Read, wait, |fd| datagram(fd, buffer, RecvFlags::PEEK))
    }

    fn send_to(
        &self,
        cx: &Cx,
        id: SocketId,
        data: &[u8],
        target: Option<SocketAddr>,
        wait: &Wait<'_>,
    ) -> Result<usize> {
        self.when_ready(cx, id, Write, wait, |fd| send_datagram(fd, data, target))
    }

    fn readiness(
        &self,
        cx: &Cx,
        id: SocketId,
        direction: Direction,
        fresh: bool,
    ) -> Result<Readiness<'_>> {
        self.engine.readiness(cx, &*self.get(id)?, direction, fresh)
    }

    fn try_accept(&self, _: &Cx, id: SocketId) -> Result<(SocketId, SocketAddr)> {
        let listener = self.get(id)?;
        self.insert_accepted(&listener, try_now(&listener, Read, |fd| accept_now(&listener, fd))?)
    }

    fn try_recv(&self, _: &Cx, id: SocketId, buffer: &mut [u8]) -> Result<usize> {
        let slot = self.get(id)?;
        if slot.kind.is_socket() {
            return self.engine.try_recv(&slot, buffer);
        }
        try_read_device(&slot, buffer)
    }

    fn try_send(&self, _: &Cx, id: SocketId, data: &[u8]) -> Result<usize> {
        let slot = self.get(id)?;
        if slot.kind.is_socket() {
            return try_now(&slot, Write, |fd| send_now(fd, data));
        }
        try_write_device(&slot, data)
    }

    fn try_recv_from(
        &self,
        _: &Cx,
        id: SocketId,
        buffer: &mut [u8],
    ) -> Result<(usize, SocketAddr)> {
        try_now(&*self.get(id)?, Read, |fd| datagram(fd, buffer, RecvFlags::empty()))
    }

    fn try_send_to(
        &self,
        _: &Cx,
        id: SocketId,
        data: &[u8],
        target: Option<SocketAddr>,
    ) -> Result<usize> {
        try_now(&*self.get(id)?, Write, |fd| send_datagram(fd, data, target))
    }

    fn descriptor(&self, _: &Cx, id: SocketId) -> Result<Rc<OwnedFd>> {
        let open = self.get(id).ok().and_then(|slot| slot.lend_fd());
        open.map_or_else(|| sys::placeholder().map(Rc::new), Ok)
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
