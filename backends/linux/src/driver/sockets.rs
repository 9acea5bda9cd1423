//! The socket trait, on Linux's system calls.

use std::io::IoSlice;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::time::Duration;

use cokern::kernel::Wait;
use cokern::net::Direction::{self, Read, Write};
use cokern::net::{BindOptions, Multicast, Shutdown, SocketId, SocketOption, Sockets};
use cokern::{Cx, Result};
use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SocketType, sockopt};

use super::{Descriptors, Kind, SEND_FLAGS, options, os, sys};
use crate::blocking;

impl Descriptors {
    fn at_once<T>(
        &self,
        id: SocketId,
        call: impl FnOnce(BorrowedFd<'_>) -> Result<T, Errno>,
    ) -> Result<T> {
        self.get(id)?.with_fd(|fd| call(fd).map_err(os))
    }

    pub(crate) fn when_ready<T>(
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
    Ok((count, sys::ip_address(sender)?))
}

impl Sockets for Descriptors {
    fn listen(&self, _: &Cx, address: SocketAddr, options: &BindOptions) -> Result<SocketId> {
        self.insert(sys::bind(address, SocketType::STREAM, options).map_err(os)?, Kind::Tcp)
    }

    fn accept(&self, cx: &Cx, id: SocketId, wait: &Wait<'_>) -> Result<(SocketId, SocketAddr)> {
        let listener = self.get(id)?;
        let (fd, peer) = self.engine.accept(cx, &listener, wait)?;
        let (peer, id) = (sys::ip_address(peer)?, self.insert(fd, listener.kind)?);
        // It inherits the listener's options.
        self.get(id)?.exposed.set(listener.exposed.get());
        Ok((id, peer))
    }

    fn connect(&self, cx: &Cx, address: SocketAddr, wait: &Wait<'_>) -> Result<SocketId> {
        let fd = sys::socket_for(address, SocketType::STREAM).map_err(os)?;
        let id = self.insert(fd, Kind::Tcp)?;
        let connected = self.when_ready(cx, id, Write, wait, |fd| sys::connect(fd, address));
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
        let lingers =
            |fd: &OwnedFd| sockopt::socket_linger(fd).is_ok_and(|time| time > Some(Duration::ZERO));
        // With `SO_LINGER`, `close` blocks even on a non-blocking socket, so a helper does it.
        if let Some(fd) = self.remove_to_close(cx, id).ok().filter(|fd| may_linger && lingers(fd)) {
            // If no helper can be started, the closure is dropped, which closes it on this thread.
            let _ = blocking::start_detached(move || drop(fd));
        }
    }

    fn local_addr(&self, _: &Cx, id: SocketId) -> Result<SocketAddr> {
        sys::ip_address(Some(self.at_once(id, |fd| net::getsockname(fd))?))
    }

    fn peer_addr(&self, _: &Cx, id: SocketId) -> Result<SocketAddr> {
        sys::ip_address(self.at_once(id, |fd| net::getpeername(fd))?)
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
        self.insert(sys::bind(address, SocketType::DGRAM, options).map_err(os)?, Kind::Socket)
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
        self.when_ready(cx, id, Write, wait, |fd| match target {
            Some(target) => net::sendto(fd, data, SEND_FLAGS, &target).map_err(os),
            None => net::send(fd, data, SEND_FLAGS).map_err(os),
        })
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
        self.at_once(id, |fd| options::set_membership(fd, group, member))
    }

    fn option(&self, _: &Cx, id: SocketId, option: SocketOption) -> Result<u32> {
        self.at_once(id, |fd| options::get(fd, option))
    }

    fn set_option(&self, _: &Cx, id: SocketId, option: SocketOption, value: u32) -> Result<()> {
        self.at_once(id, |fd| options::set(fd, option, value))
    }
}
