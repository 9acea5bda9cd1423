//! One descriptor of ours, and what is known of its readiness.

use std::cell::{Cell, Ref, RefCell};
use std::io::IsTerminal;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};

use cokern::kernel::SingleWaiter;
use cokern::net::{Direction, SocketId};
use cokern::{Error, Result};
use rustix::fs::FileType;
use rustix::io::Errno;
use rustix::net::{SocketType, ipproto, sockopt};

use super::Origin;
use super::substitute::Substitute;

/// Which calls a descriptor takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A TCP socket, where a short read shows that nothing is left.
    Tcp,
    /// Any other socket.
    Socket,
    /// A pipe or a FIFO.
    Pipe,
    /// A terminal or a serial port.
    Terminal,
    /// Any other device.
    Device,
    /// A regular file or a block device, which is always ready and still makes a call wait.
    Disk,
}

impl Kind {
    pub(crate) fn of(fd: BorrowedFd<'_>) -> Result<Self, Errno> {
        Ok(match FileType::from_raw_mode(rustix::fs::fstat(fd)?.st_mode) {
            FileType::Socket
                if sockopt::socket_type(fd)? == SocketType::STREAM
                    && sockopt::socket_protocol(fd)? == Some(ipproto::TCP) =>
            {
                Self::Tcp
            }
            FileType::Socket => Self::Socket,
            FileType::Fifo => Self::Pipe,
            FileType::RegularFile | FileType::BlockDevice | FileType::Directory => Self::Disk,
            _ if fd.is_terminal() => Self::Terminal,
            _ => Self::Device,
        })
    }

    #[inline(always)]
    pub(crate) fn is_socket(self) -> bool {
        matches!(self, Self::Tcp | Self::Socket)
    }
}

/// What belongs to one [`Direction`], in which one task at a time makes calls.
#[derive(Debug)]
pub struct Side {
    /// A call is worth trying. It is cleared when one would block.
    pub ready: Cell<bool>,
    /// The task's call is queued or running on the ring.
    pub in_flight: Cell<bool>,
    /// Where the engine parks the task.
    pub waiter: SingleWaiter,
}

impl Side {
    /// Notes that a call is worth trying, and wakes the task that waits.
    #[inline(always)]
    pub fn set_ready(&self) {
        self.ready.set(true);
        self.waiter.notify();
    }
}

/// A descriptor. A call that parks holds its slot, which is not reused meanwhile.
#[derive(Debug)]
pub struct Slot {
    fd: RefCell<Option<OwnedFd>>,
    origin: Origin,
    /// Its name in the table.
    pub id: SocketId,
    /// Which calls it takes.
    pub kind: Kind,
    /// The epoll set reports its edges.
    pub registered: Cell<bool>,
    /// It has hung up or had urgent data, so a read can stop short with more to report.
    pub irregular: Cell<bool>,
    /// Other code has had the descriptor, so its flags and options could be anything.
    pub exposed: Cell<bool>,
    substitute: RefCell<Option<Box<Substitute>>>,
    sides: [Side; 2],
}

impl Slot {
    pub(super) fn new(fd: OwnedFd, id: SocketId, kind: Kind, origin: Origin) -> Self {
        let side = || Side {
            ready: Cell::new(true),
            in_flight: Cell::new(false),
            waiter: SingleWaiter::default(),
        };
        let (registered, irregular, exposed, substitute) = Default::default();
        let (fd, sides) = (RefCell::new(Some(fd)), [side(), side()]);
        Self { fd, origin, id, kind, registered, irregular, exposed, substitute, sides }
    }

    /// The state of one direction.
    #[inline]
    pub fn side(&self, direction: Direction) -> &Side {
        &self.sides[direction as usize]
    }

    /// Lends the descriptor to `call`, which must not park, unless it is closed or the parent's.
    #[inline(always)]
    pub fn with_fd<T>(&self, call: impl FnOnce(BorrowedFd<'_>) -> Result<T>) -> Result<T> {
        self.origin.check()?;
        call(self.fd.borrow().as_ref().ok_or(Error::Closed)?.as_fd())
    }

    /// The descriptor's number, which is good until the next park.
    #[inline]
    pub fn raw_fd(&self) -> Result<RawFd> {
        self.with_fd(|fd| Ok(fd.as_raw_fd()))
    }

    /// What calls go through if the descriptor blocks. It is made at the first use.
    pub(super) fn substitute(&self) -> Result<Ref<'_, Substitute>> {
        if self.substitute.borrow().is_none() {
            let made = self.with_fd(|fd| Substitute::of(fd, self.kind))?;
            self.substitute.replace(Some(Box::new(made)));
        }
        Ref::filter_map(self.substitute.borrow(), Option::as_deref).map_err(|_| Error::Closed)
    }

    pub(super) fn take_fd(&self) -> Option<OwnedFd> {
        self.substitute.take();
        self.fd.take()
    }
}
