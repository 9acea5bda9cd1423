//! The socket trait, on Linux's system calls.

use std::io::IoSlice;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::BorrowedFd;

use cokern::kernel::Wait;
use cokern::net::Direction::{self, Read, Write};
use cokern::net::{BindOptions, Multicast, Shutdown, SocketId, SocketOption, Sockets};
use cokern::{Cx, Error, Result};
use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SendFlags, SocketType};

use super::{Descriptors, Kind, options, os, sys};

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

    // Apart, to keep the code and the frame of a socket's read small.
    #[cold]
    #[inline(never)]
    fn read_pipe(
        &self,
        cx: &Cx,
        id: SocketId,
        buffer: &mut [u8],
        wait: &Wait<'_>,
    ) -> Result<usize> {
        self.when_ready(cx, id, Read, wait, |fd| rustix::io::read(fd, &mut *buffer).map_err(os))
    }
}

fn datagram(
    fd: BorrowedFd<'_>,
    buffer: &mut [u8],
    flags: RecvFlags,
) -> Result<(usize, SocketAddr)> {
    let (count, _, sender) = net::recvfrom(fd, buffer, flags).map_err(os)?;
    Ok((count, sys::ip_address(sender)?))
}

impl Sockets for Descriptors {
    fn listen(&self, _: &Cx, address: SocketAddr, options: &BindOptions) -> Result<SocketId> {
        self.insert(sys::bind(address, SocketType::STREAM, options).map_err(os)?, Kind::Tcp)
    }

    fn accept(&self, cx: &Cx, id: SocketId, wait: &Wait<'_>) -> Result<(SocketId, SocketAddr)> {
        let listener = self.get(id)?;
        loop {
            match self.engine.accept(cx, &listener, wait) {
                // That connection is gone, which is no fault of the listener.
                Err(Error::ConnectionAborted) => {}
                accepted => {
                    let (fd, peer) = accepted?;
                    let peer = sys::ip_address(peer)?;
                    return Ok((self.insert(fd, listener.kind)?, peer));
                }
            }
        }
    }

    fn connect(&self, cx: &Cx, address: SocketAddr, wait: &Wait<'_>) -> Result<SocketId> {
        let fd = sys::socket_for(address, SocketType::STREAM).map_err(os)?;
        let id = self.insert(fd, Kind::Tcp)?;
        let connected = self.when_ready(cx, id, Write, wait, |fd| sys::connect(fd, address));
        connected.map(|()| id).inspect_err(|_| self.close(cx, id))
    }

    fn recv(&self, cx: &Cx, id: SocketId, buffer: &mut [u8], wait: &Wait<'_>) -> Result<usize> {
        let slot = self.get(id)?;
        if slot.kind != Kind::Pipe {
            return self.engine.recv(cx, &slot, buffer, wait);
        }
        self.read_pipe(cx, id, buffer, wait)
    }

    fn send(&self, cx: &Cx, id: SocketId, data: &[u8], wait: &Wait<'_>) -> Result<usize> {
        let slot = self.get(id)?;
        if slot.kind != Kind::Pipe {
            return self.engine.send(cx, &slot, data, wait);
        }
        std::hint::cold_path();
        self.send_vectored(cx, id, &[IoSlice::new(data)], wait)
    }

    fn shutdown(&self, cx: &Cx, id: SocketId, how: Shutdown) -> Result<()> {
        let how = match how {
            Shutdown::Read => net::Shutdown::Read,
            Shutdown::Write => net::Shutdown::Write,
            Shutdown::Both => net::Shutdown::Both,
        };
        let slot = self.get(id)?;
        slot.with_fd(|fd| net::shutdown(fd, how).map_err(os))?;
        // A Unix socket with a full buffer does not become writable by this.
        if how != net::Shutdown::Read && slot.kind == Kind::Socket {
            self.engine.retry_write(cx, &slot)?;
        }
        Ok(())
    }

    fn close(&self, cx: &Cx, id: SocketId) {
        drop(self.remove(cx, id));
    }

    fn local_addr(&self, _: &Cx, id: SocketId) -> Result<SocketAddr> {
        sys::ip_address(Some(self.at_once(id, |fd| net::getsockname(fd))?))
    }

    fn peer_addr(&self, _: &Cx, id: SocketId) -> Result<SocketAddr> {
        sys::ip_address(self.at_once(id, |fd| net::getpeername(fd))?)
    }

    fn peek(&self, cx: &Cx, id: SocketId, buffer: &mut [u8], wait: &Wait<'_>) -> Result<usize> {
        self.when_ready(cx, id, Read, wait, |fd| {
            Ok(net::recv(fd, &mut *buffer, RecvFlags::PEEK).map_err(os)?.0)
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
        let (data, kind) = (&data[..data.len().min(libc::UIO_MAXIOV as usize)], self.get(id)?.kind);
        self.when_ready(cx, id, Write, wait, |fd| match kind {
            Kind::Pipe => sys::without_sigpipe(|| rustix::io::writev(fd, data)),
            _ => net::sendmsg(fd, data, &mut Default::default(), SendFlags::NOSIGNAL).map_err(os),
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
            Some(target) => net::sendto(fd, data, SendFlags::NOSIGNAL, &target).map_err(os),
            None => net::send(fd, data, SendFlags::NOSIGNAL).map_err(os),
        })
    }

    fn resolve(
        &self,
        cx: &Cx,
        host: &str,
        found: &mut dyn FnMut(IpAddr),
        wait: &Wait<'_>,
    ) -> Result<()> {
        crate::blocking::resolve(cx, host, found, wait)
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
