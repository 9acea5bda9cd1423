//! Descriptors: waiting on any, and converting ours.

use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};

use cokern::net::{Direction, Socket, TcpListener, TcpStream, UdpSocket};
use cokern::poller::{Interest, Source};
use cokern::{Cx, Error, Result};
use rustix::io::ioctl_fionbio;

use crate::driver::{Descriptors, Kind, os};
use crate::unix::{UnixDatagram, UnixListener, UnixStream};
use crate::{PipeReader, PipeWriter};

/// Blocks until `fd` is ready in one of the ways of `interest`, as `poll` would, and returns in
/// which. A regular file is always ready. The report may be spurious, so make the descriptor
/// non-blocking and be ready to wait again.
///
/// # Errors
/// [`Error::Unsupported`] in a simulation; otherwise as [`Cx::wait`]. Cancellation and timeouts leave the descriptor as it was.
#[track_caller]
pub fn wait_fd(cx: &Cx, fd: impl AsFd, interest: Interest) -> Result<Interest> {
    if cx.process().is_some() {
        return Err(Error::Unsupported);
    }
    cx.wait(Source(fd.as_fd().as_raw_fd() as u64), interest)
}

mod sealed {
    pub trait Sealed {}
}

/// Converts sockets and pipes from and to descriptors and `std`'s types. Those are `Send`, so this
/// is also how a connection moves to another thread's kernel.
///
/// The calls fail with `Error::Unsupported` on a backend that is not Linux's, and with
/// `Error::Closed` after `close`.
pub trait FdExt: sealed::Sealed + From<Socket> + Into<Socket> + AsRef<Socket> {
    /// The same kind of thing in `std`.
    type Std: From<OwnedFd> + Into<OwnedFd>;

    /// Takes over `fd`. Its flags, which its duplicates share, stay as they are. Only `accept` makes
    /// its listener non-blocking, since Linux has no other way to try that call.
    fn from_fd(cx: &Cx, fd: impl Into<OwnedFd>) -> Result<Self> {
        let fd = fd.into();
        let kind = Kind::of(fd.as_fd()).map_err(os)?;
        Descriptors::adopt_foreign(cx, fd, kind)
    }

    /// Gives the descriptor away. One that cokern has opened is non-blocking.
    ///
    /// In the middle of a `read_exact` or a `write_all` that was given up, it fails with
    /// `Error::CutShort` and closes the stream, which the next owner would misread.
    fn into_fd(self) -> Result<OwnedFd> {
        let mut socket: Socket = self.into();
        socket.end_borrows();
        if socket.is_cut(Direction::Read) || socket.is_cut(Direction::Write) {
            return Err(Error::CutShort);
        }
        socket.control(|_, cx, id| Descriptors::of(cx)?.remove(cx, id))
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
        Descriptors::expose(self.as_ref())?.with_fd(|fd| Ok(fd.try_clone_to_owned()?))
    }

    /// The descriptor's number, which is good until this is closed.
    fn raw_fd(&self) -> Result<RawFd> {
        Descriptors::expose(self.as_ref())?.raw_fd()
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
    UnixListener => std::os::unix::net::UnixListener,
    UnixStream => std::os::unix::net::UnixStream,
    UnixDatagram => std::os::unix::net::UnixDatagram,
    PipeReader => std::io::PipeReader,
    PipeWriter => std::io::PipeWriter,
}
