//! One try at each call that may have to wait, with the same outcome on every system.

use std::io::{self, ErrorKind, IoSlice};
use std::mem::MaybeUninit;
use std::net::{Shutdown, SocketAddr};
use std::sync::Mutex;

use cokern::net::Direction;
use cokern::{Error, Result};
use rustix::fd::{BorrowedFd, OwnedFd};
use rustix::io::Errno;
use socket2::{MaybeUninitSlice, SockAddr, SockRef, Socket};

use super::slot::Kind;
use crate::sync::lock;
use crate::sys::SEND_FLAGS;
use crate::sys::readiness::is_ready;

/// Windows copies a whole send into the kernel if there is any room at all, so a peer that does not read
/// would not hold a large write back. Apple's systems refuse a send of 2 GiB.
const MOST_BYTES_PER_SEND: usize = if cfg!(windows) { 1 << 18 } else { 1 << 30 };
/// `IOV_MAX`, on every Unix.
const MOST_BUFFERS_PER_SEND: usize = 1024;
/// A sandbox, or a socket that cannot accept, may fail every time in a way that is worth another try.
const MOST_TRIES: usize = 1024;

fn is(error: &io::Error, errno: Errno) -> bool {
    Errno::from_io_error(error) == Some(errno)
}

#[allow(unsafe_code)]
fn as_uninit(buffer: &mut [u8]) -> &mut [MaybeUninit<u8>] {
    // SAFETY: the layout is the same, and `socket2` promises to write no uninitialised byte.
    unsafe { &mut *(std::ptr::from_mut(buffer) as *mut [MaybeUninit<u8>]) }
}

pub(super) fn ip_address(address: SockAddr) -> Result<SocketAddr> {
    address.as_socket().ok_or(Error::NotConnected)
}

/// Takes a listener's next connection, and gives its peer's address.
pub(crate) fn accept(fd: BorrowedFd<'_>) -> Result<(OwnedFd, SockAddr)> {
    use ErrorKind::{
        ConnectionAborted, ConnectionReset, HostUnreachable, NetworkDown, NetworkUnreachable,
    };
    // Windows looks for a connection and then waits for it, so a thread with a duplicate of the listener
    // could take it in between, and leave this one blocked.
    static ACCEPTING: Mutex<()> = Mutex::new(());
    let (listener, _alone) = (SockRef::from(&fd), cfg!(windows).then(|| lock(&ACCEPTING)));
    for _ in 0..MOST_TRIES {
        match listener.accept().map_err(|error| (error.kind(), error)) {
            // macOS gives no address for a connection that was reset while it waited.
            Ok((_, peer)) if peer.len() == 0 && listener.local_addr()?.as_socket().is_some() => {}
            Ok((stream, peer)) => {
                return Ok(stream.set_nonblocking(true).map(|()| (stream.into(), peer))?);
            }
            // These concern only the new connection.
            Err((ConnectionAborted | ConnectionReset, _)) => {}
            Err((HostUnreachable | NetworkDown | NetworkUnreachable, _)) => {}
            Err((_, error)) => return Err(error.into()),
        }
    }
    Err(Error::ConnectionAborted)
}

/// Starts connecting. [`finish_connecting`] tells how that went.
pub(super) fn start_connecting(socket: &Socket, address: SocketAddr) -> Result<()> {
    match socket.connect(&address.into()) {
        Err(error) if is(&error, Errno::INPROGRESS) || is(&error, Errno::INTR) => Ok(()),
        // Windows says so for a connection in progress, and Linux when no local port is free.
        Err(error) if error.kind() == ErrorKind::WouldBlock => {
            if cfg!(windows) {
                Ok(())
            } else {
                Err(Error::AddrNotAvailable)
            }
        }
        outcome => Ok(outcome?),
    }
}

pub(super) fn finish_connecting(fd: BorrowedFd<'_>) -> Result<()> {
    // Before the error is read, so that a failure in between is not taken for success.
    let has_ended = is_ready(fd, Direction::Write)?;
    match SockRef::from(&fd).take_error()? {
        Some(error) => Err(error.into()),
        None if has_ended => Ok(()),
        None => Err(Error::WouldBlock),
    }
}

pub(super) fn shutdown(socket: &Socket, how: Shutdown) -> io::Result<()> {
    if cfg!(any(linux_calls, windows)) || how == Shutdown::Write {
        return socket.shutdown(how);
    }
    // Once the peer has ended its side, macOS refuses to end reading, and then leaves writing alone too.
    let was_connected = socket.peer_addr().is_ok();
    let ignore_if_over = |outcome| match outcome {
        Err(error) if was_connected && is(&error, Errno::NOTCONN) => Ok(()),
        outcome => outcome,
    };
    if how == Shutdown::Both {
        ignore_if_over(socket.shutdown(Shutdown::Write))?;
    }
    ignore_if_over(socket.shutdown(Shutdown::Read))
}

#[inline(always)]
pub(super) fn recv(fd: BorrowedFd<'_>, kind: Kind, buffer: &mut [u8]) -> Result<usize> {
    match kind {
        #[cfg(unix)]
        Kind::Pipe => rustix::io::read(fd, buffer).map_err(crate::sys::os),
        _ => Ok(SockRef::from(&fd).recv(as_uninit(buffer))?),
    }
}

pub(super) fn peek(fd: BorrowedFd<'_>, buffer: &mut [u8]) -> Result<usize> {
    Ok(SockRef::from(&fd).peek(as_uninit(buffer))?)
}

#[inline(always)]
pub(super) fn send(fd: BorrowedFd<'_>, kind: Kind, data: &[u8]) -> Result<usize> {
    let data = &data[..data.len().min(MOST_BYTES_PER_SEND)];
    match kind {
        #[cfg(unix)]
        Kind::Pipe => crate::sys::sigpipe::without_sigpipe(|| rustix::io::write(fd, data))
            .map_err(crate::sys::os),
        _ => Ok(SockRef::from(&fd).send_with_flags(data, SEND_FLAGS)?),
    }
}

/// There is a first buffer, and it is not empty.
pub(super) fn send_vectored(fd: BorrowedFd<'_>, kind: Kind, data: &[IoSlice<'_>]) -> Result<usize> {
    let mut total = 0;
    let fits = |buffer: &&IoSlice<'_>| {
        total = buffer.len().saturating_add(total);
        total <= MOST_BYTES_PER_SEND
    };
    let count = data.iter().take(MOST_BUFFERS_PER_SEND).take_while(fits).count();
    match kind {
        Kind::Tcp | Kind::Socket if count > 1 => {
            Ok(SockRef::from(&fd).send_vectored_with_flags(&data[..count], SEND_FLAGS)?)
        }
        _ => send(fd, kind, data.first().ok_or(Error::InvalidInput)?),
    }
}

/// Makes `call` on a UDP socket. Windows reports a datagram that was refused as a reset, even if the
/// socket has no peer, which would end a server's loop. Unix tells only a connected socket.
fn on_datagram_socket<T>(
    fd: BorrowedFd<'_>,
    mut call: impl FnMut(&Socket) -> io::Result<T>,
) -> Result<T> {
    let socket = SockRef::from(&fd);
    loop {
        match call(&socket) {
            Err(error) if cfg!(windows) && is(&error, Errno::NETRESET) => {}
            Err(error) if cfg!(windows) && is(&error, Errno::CONNRESET) => {
                if socket.peer_addr().is_ok() {
                    return Err(Error::ConnectionRefused);
                }
            }
            outcome => return Ok(outcome?),
        }
    }
}

pub(super) fn recv_from(fd: BorrowedFd<'_>, buffer: &mut [u8]) -> Result<(usize, SocketAddr)> {
    let room = buffer.len();
    // On Windows, only this form of the call gives the sender of a datagram that was cut.
    let buffers = &mut [MaybeUninitSlice::new(as_uninit(buffer))];
    let (count, flags, sender) =
        on_datagram_socket(fd, |socket| socket.recv_from_vectored(buffers))?;
    Ok((if flags.is_truncated() { room } else { count }, ip_address(sender)?))
}

pub(super) fn peek_from(fd: BorrowedFd<'_>, buffer: &mut [u8]) -> Result<(usize, SocketAddr)> {
    let (count, sender) =
        on_datagram_socket(fd, |socket| match socket.peek_from(as_uninit(buffer)) {
            // Windows has filled the buffer.
            Err(error) if is(&error, Errno::MSGSIZE) => Ok((buffer.len(), socket.peek_sender()?)),
            // On Windows the report of a refusal stays at the head of the queue until it is received.
            Err(error)
                if cfg!(windows)
                    && (is(&error, Errno::CONNRESET) || is(&error, Errno::NETRESET)) =>
            {
                let _ = socket.recv_from(&mut [MaybeUninit::uninit()]);
                Err(error)
            }
            outcome => outcome,
        })?;
    Ok((count, ip_address(sender)?))
}

pub(super) fn send_to(
    fd: BorrowedFd<'_>,
    data: &[u8],
    target: Option<SocketAddr>,
) -> Result<usize> {
    on_datagram_socket(fd, |socket| {
        let to_peer = || socket.send_with_flags(data, SEND_FLAGS);
        let Some(target) = target else { return to_peer() };
        let is_peer = || socket.peer_addr().is_ok_and(|peer| peer.as_socket() == Some(target));
        match socket.send_to_with_flags(data, &target.into(), SEND_FLAGS) {
            // macOS and the BSDs let a connected socket name no target, not even its peer.
            Err(error) if is(&error, Errno::ISCONN) && is_peer() => to_peer(),
            outcome => outcome,
        }
    })
}
