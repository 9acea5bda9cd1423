//! One open descriptor, and its cached readiness.

use std::cell::{Cell, OnceCell, Ref, RefCell};
use std::io::IsTerminal;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::rc::Rc;

use cokern::kernel::{SingleWaiter, WaitQueue};
use cokern::net::{Direction, SocketId};
use cokern::{Error, Result};
use rustix::fs::FileType;
use rustix::io::Errno;
use rustix::net::{SocketType, ipproto, sockopt};

use super::Origin;
use super::fallback::Fallback;
use crate::sys::{SlotFd, has_forked};

/// The type of a descriptor, which decides how it is read and written.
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
    /// A regular file, a directory or a block device: `poll` calls it ready, yet a call may block.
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

/// The state of one [`Direction`]. Only one task at a time makes calls in it.
#[derive(Debug)]
pub struct Side {
    /// A call may succeed. Cleared when one would block, and set by an epoll event.
    pub ready: Cell<bool>,
    /// Whether a call would succeed, if an event or `poll` has told since the last call.
    pub(super) known_ready: Cell<Option<bool>>,
    /// The task's call is queued or running on the ring.
    pub in_flight: Cell<bool>,
    /// Where the engine parks the task.
    pub waiter: SingleWaiter,
    /// Where selects wait. Made on first use.
    pub(super) selects: OnceCell<Rc<WaitQueue>>,
}

impl Side {
    /// Notes that a call would not wait, and wakes the tasks that wait for that.
    #[inline(always)]
    pub fn set_ready(&self) {
        self.ready.set(true);
        self.known_ready.set(Some(true));
        self.waiter.notify();
        if let Some(selects) = self.selects.get() {
            selects.notify_all();
        }
    }
}

/// A descriptor and its state. A parked call holds an `Rc` of it, which prevents its reuse.
#[derive(Debug)]
pub struct Slot {
    fd: RefCell<Option<SlotFd>>,
    origin: Origin,
    /// Its id in the table.
    pub id: SocketId,
    /// Its type.
    pub kind: Kind,
    /// It is in the epoll set.
    pub registered: Cell<bool>,
    /// A select has asked about it, so every poll collects its events.
    pub(super) selected: Cell<bool>,
    /// It has had a hang-up, an error or urgent data, so a short read no longer means that it is
    /// drained.
    pub had_exception: Cell<bool>,
    /// Other code has had the descriptor, so its flags and options could be anything.
    pub exposed: Cell<bool>,
    fallback: RefCell<Option<Box<Fallback>>>,
    sides: [Side; 2],
}

impl Slot {
    pub(super) fn new(fd: OwnedFd, id: SocketId, kind: Kind, origin: Origin) -> Self {
        let side = || Side {
            ready: Cell::new(true),
            known_ready: Cell::new(None),
            selects: OnceCell::new(),
            in_flight: Cell::new(false),
            waiter: SingleWaiter::default(),
        };
        let (registered, selected, had_exception, exposed, fallback) = Default::default();
        let (fd, sides) = (RefCell::new(Some(SlotFd::Own(fd))), [side(), side()]);
        Self { fd, origin, id, kind, registered, selected, had_exception, exposed, fallback, sides }
    }

    /// The state of one direction.
    #[inline]
    pub fn side(&self, direction: Direction) -> &Side {
        &self.sides[direction as usize]
    }

    /// Whether its file may have another descriptor, in this process or in a child.
    pub(super) fn may_have_duplicate(&self) -> bool {
        self.exposed.get() || !self.kind.is_socket() || has_forked()
    }

    /// Fails in the child of a `fork`.
    #[inline(always)]
    pub(super) fn check_origin(&self) -> Result<()> {
        self.origin.check()
    }

    /// Passes the descriptor to `call`, which must not park. Fails if it is closed, or after a
    /// `fork`.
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

    /// The way to use this descriptor if it is in blocking mode. Made on first use.
    pub(super) fn fallback(&self) -> Result<Ref<'_, Fallback>> {
        if self.fallback.borrow().is_none() {
            let made = self.with_fd(|fd| Fallback::of(fd, self.kind))?;
            self.fallback.replace(Some(Box::new(made)));
        }
        Ref::filter_map(self.fallback.borrow(), Option::as_deref).map_err(|_| Error::Closed)
    }

    /// Whether the call that a task has left to a helper thread has ended, if there is one.
    pub(super) fn helper_has_ended(&self, direction: Direction) -> Option<bool> {
        match self.fallback.borrow().as_deref()? {
            Fallback::HelperIo(helper) => helper.has_ended(direction),
            Fallback::Reopened(_) => None,
        }
    }

    /// A share in the descriptor, unless it is closed.
    pub(super) fn lend_fd(&self) -> Option<Rc<OwnedFd>> {
        self.exposed.set(true);
        SlotFd::lend(&mut self.fd.borrow_mut())
    }

    pub(super) fn take_fd(&self) -> Option<SlotFd> {
        self.fallback.take();
        self.fd.take()
    }
}
