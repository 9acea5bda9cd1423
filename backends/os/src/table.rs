//! A kernel's table of descriptors, whichever of the two kinds its backend has.

#[cfg(unix)]
use cokern::kernel::Wait;
#[cfg(unix)]
use cokern::net::Direction;
use cokern::net::{Socket, SocketId};
use cokern::{Cx, Error, Result};
use rustix::fd::{AsFd, BorrowedFd, OwnedFd};
use rustix::io::ioctl_fionbio;
use socket2::{SockRef, Type};

#[cfg(target_os = "linux")]
use crate::driver::{self, Descriptors};
use crate::sockets::{Kind, WatchedSockets};
use crate::sys::os;

#[derive(Clone, Copy)]
pub(crate) enum Table<'a> {
    #[cfg(target_os = "linux")]
    Linux(&'a Descriptors),
    Watched(&'a WatchedSockets),
}

impl<'a> Table<'a> {
    /// Fails with [`Error::Unsupported`] if the backend does not use the system's descriptors.
    pub(crate) fn of(cx: &'a Cx) -> Result<Self> {
        #[cfg(target_os = "linux")]
        if let Ok(descriptors) = Descriptors::of(cx) {
            return Ok(Self::Linux(descriptors));
        }
        WatchedSockets::of(cx).map(Self::Watched)
    }

    /// Makes a descriptor that we have just opened a socket of `cx`'s kernel.
    #[cfg(unix)]
    pub(crate) fn adopt<T: From<Socket>>(cx: &Cx, fd: impl Into<OwnedFd>, kind: Kind) -> Result<T> {
        let (table, fd) = (Table::of(cx)?, fd.into());
        ioctl_fionbio(&fd, true).map_err(os)?;
        let id = match (table, kind) {
            #[cfg(target_os = "linux")]
            (Table::Linux(table), Kind::Pipe) => table.insert(fd, driver::Kind::Pipe),
            #[cfg(target_os = "linux")]
            (Table::Linux(table), _) => table.insert(fd, driver::Kind::Socket),
            (Table::Watched(table), _) => table.insert(fd, kind),
        };
        Ok(Socket::new(cx, id?).into())
    }

    /// [`adopt`](Self::adopt) for a descriptor that other code has made, and may share.
    pub(crate) fn adopt_foreign(cx: &Cx, fd: OwnedFd) -> Result<Socket> {
        match Table::of(cx)? {
            #[cfg(target_os = "linux")]
            Table::Linux(table) => {
                let kind = driver::Kind::of(fd.as_fd()).map_err(os)?;
                table.insert_foreign(cx, fd, kind)
            }
            Table::Watched(table) => {
                let kind = make_watchable(fd.as_fd())?;
                let id = table.insert(fd, kind)?;
                table.get(id)?.exposed.set(true);
                Ok(Socket::new(cx, id))
            }
        }
    }

    /// Passes the descriptor to `call`, which must not park.
    pub(crate) fn with_fd<T>(
        self,
        id: SocketId,
        call: impl FnOnce(BorrowedFd<'_>) -> Result<T>,
    ) -> Result<T> {
        match self {
            #[cfg(target_os = "linux")]
            Self::Linux(table) => table.get(id)?.with_fd(call),
            Self::Watched(table) => table.get(id)?.with_fd(call),
        }
    }

    /// [`with_fd`](Self::with_fd), for a `call` that lets other code have the descriptor.
    pub(crate) fn expose<T>(
        self,
        id: SocketId,
        call: impl FnOnce(BorrowedFd<'_>) -> Result<T>,
    ) -> Result<T> {
        match self {
            #[cfg(target_os = "linux")]
            Self::Linux(table) => table.get(id)?.exposed.set(true),
            Self::Watched(table) => table.get(id)?.exposed.set(true),
        }
        self.with_fd(id, call)
    }

    /// Takes a descriptor out, and wakes those who wait on it.
    pub(crate) fn remove(self, cx: &Cx, id: SocketId) -> Result<OwnedFd> {
        match self {
            #[cfg(target_os = "linux")]
            Self::Linux(table) => table.remove(cx, id),
            Self::Watched(table) => table.remove(cx, id),
        }
    }

    /// Makes a non-blocking `call` that receives. With a `wait`, it does so until it would not block.
    #[cfg(unix)]
    pub(crate) fn receive<T>(
        self,
        cx: &Cx,
        id: SocketId,
        wait: Option<&Wait<'_>>,
        call: impl FnMut(BorrowedFd<'_>) -> Result<T>,
    ) -> Result<T> {
        match (self, wait) {
            #[cfg(target_os = "linux")]
            (Self::Linux(table), Some(wait)) => {
                table.engine.when_ready(cx, &*table.get(id)?, Direction::Read, wait, call)
            }
            #[cfg(target_os = "linux")]
            (Self::Linux(table), None) => driver::try_now(&*table.get(id)?, Direction::Read, call),
            (Self::Watched(table), _) => table.get(id)?.transfer(cx, Direction::Read, wait, call),
        }
    }

    /// Takes a listener's next connection. Without a `wait`, it does not park.
    #[cfg(unix)]
    pub(crate) fn accept(self, cx: &Cx, id: SocketId, wait: Option<&Wait<'_>>) -> Result<OwnedFd> {
        self.receive(cx, id, wait, |fd| match self {
            #[cfg(target_os = "linux")]
            Self::Linux(table) => Ok(driver::accept_now(&*table.get(id)?, fd)?.0),
            Self::Watched(_) => Ok(crate::sockets::accept(fd)?.0),
        })
    }
}

/// Makes a socket non-blocking. Anything else must be so already: other processes commonly share a
/// terminal or a pipe, and its mode with it.
fn make_watchable(fd: BorrowedFd<'_>) -> Result<Kind> {
    let socket = SockRef::from(&fd);
    let Ok(kind) = socket.r#type() else {
        #[cfg(unix)]
        if socket.nonblocking()? {
            return Ok(Kind::Pipe);
        }
        return Err(Error::Unsupported);
    };
    ioctl_fionbio(fd, true).map_err(os)?;
    let has_ip = socket.local_addr().is_ok_and(|address| address.as_socket().is_some());
    Ok(if kind == Type::STREAM && has_ip { Kind::Tcp } else { Kind::Socket })
}
