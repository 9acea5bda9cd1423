//! Descriptors: waiting on any, and converting ours.

#[cfg(unix)]
use std::os::fd::{AsFd, AsRawFd, RawFd};

use cokern::net::{Direction, Socket, TcpListener, TcpStream, UdpSocket};
#[cfg(unix)]
use cokern::poller::Interest;
use cokern::{Cx, Error, Result};
use rustix::fd::OwnedFd;
use rustix::io::ioctl_fionbio;

use crate::sys::os;
use crate::table::Table;

/// Blocks until `fd` is ready in one of the ways of `interest`, as `poll` would, and returns in
/// which. A regular file is always ready. The report may be spurious, so make the descriptor
/// non-blocking and be ready to wait again.
///
/// # Errors
/// [`Error::Unsupported`] in a simulation; otherwise as [`Cx::wait`]. Cancellation and timeouts leave the descriptor as it was.
#[cfg(unix)]
#[track_caller]
pub fn wait_fd(cx: &Cx, fd: impl AsFd, interest: Interest) -> Result<Interest> {
    if cx.process().is_some() {
        return Err(Error::Unsupported);
    }
    cx.wait(crate::sys::source_of(fd.as_fd()), interest)
}

mod sealed {
    pub trait Sealed {}
}

/// Converts sockets and pipes from and to descriptors and `std`'s types. Those are `Send`, so this
/// is also how a connection moves to another thread's kernel. On Windows, a descriptor is an
/// `OwnedSocket`.
///
/// The calls fail with `Error::Unsupported` on a backend without the system's descriptors, such as the
/// simulator, and with `Error::Closed` after `close`.
pub trait FdExt: sealed::Sealed + From<Socket> + Into<Socket> + AsRef<Socket> {
    /// The same kind of thing in `std`.
    type Std: From<OwnedFd> + Into<OwnedFd>;

    /// Takes over `fd`.
    ///
    /// On `cokern-epoll` and `cokern-uring` its flags, which its duplicates share, stay as they are. Only
    /// `accept` makes its listener non-blocking, since Linux has no other way to try that call.
    ///
    /// Other backends make a socket non-blocking. Anything else must be so already, or the call fails with
    /// `Error::Unsupported`; [`File::from_std`](crate::fs::File::from_std) takes those as they are.
    fn from_fd(cx: &Cx, fd: impl Into<OwnedFd>) -> Result<Self> {
        Table::adopt_foreign(cx, fd.into()).map(Self::from)
    }

    /// Gives the descriptor away. One that cokern has opened is non-blocking.
    ///
    /// In the middle of a `read_exact` or a `write_all` that was given up, it fails with
    /// `Error::CutShort` and closes the stream, which the next owner would misread.
    fn into_fd(self) -> Result<OwnedFd> {
        #[cfg_attr(windows, expect(unused_mut))]
        let mut socket: Socket = self.into();
        #[cfg(unix)]
        socket.end_borrows();
        if socket.is_cut(Direction::Read) || socket.is_cut(Direction::Write) {
            return Err(Error::CutShort);
        }
        socket.control(|_, cx, id| Table::of(cx)?.remove(cx, id))
    }

    /// Takes over one of `std`'s, as [`from_fd`](Self::from_fd) does.
    fn from_std(cx: &Cx, socket: Self::Std) -> Result<Self> {
        Self::from_fd(cx, socket)
    }

    /// Turns into one of `std`'s, which blocks its thread. Its duplicates then block too.
    fn into_std(self) -> Result<Self::Std> {
        let fd = self.into_fd()?;
        ioctl_fionbio(&fd, false).map_err(os)?;
        Ok(fd.into())
    }

    /// A duplicate of the descriptor, for instance to set an option that has no method here.
    fn try_clone_fd(&self) -> Result<OwnedFd> {
        let duplicate = |fd: rustix::fd::BorrowedFd<'_>| Ok(fd.try_clone_to_owned()?);
        self.as_ref().control(|_, cx, id| Table::of(cx)?.expose(id, duplicate))
    }

    /// The descriptor's number, which is good until this is closed.
    #[cfg(unix)]
    fn raw_fd(&self) -> Result<RawFd> {
        self.as_ref().control(|_, cx, id| Table::of(cx)?.expose(id, |fd| Ok(fd.as_raw_fd())))
    }
}

macro_rules! counterparts {
    ($($ours:ty => $theirs:ty,)*) => {$(
        impl sealed::Sealed for $ours {}

        impl FdExt for $ours {
            type Std = $theirs;
        }
    )*};
}

counterparts! {
    TcpListener => std::net::TcpListener,
    TcpStream => std::net::TcpStream,
    UdpSocket => std::net::UdpSocket,
}

#[cfg(unix)]
counterparts! {
    crate::unix::UnixListener => std::os::unix::net::UnixListener,
    crate::unix::UnixStream => std::os::unix::net::UnixStream,
    crate::unix::UnixDatagram => std::os::unix::net::UnixDatagram,
    crate::PipeReader => std::io::PipeReader,
    crate::PipeWriter => std::io::PipeWriter,
}
