//! One open descriptor, and how calls on it wait.

use std::cell::{Cell, RefCell};
use std::mem::MaybeUninit;

use cokern::kernel::{Wait, Watcher};
use cokern::net::Direction::{self, Read, Write};
use cokern::net::Readiness;
use cokern::poller::Source;
use cokern::{Cx, Error, Result};
use rustix::event::PollFlags;
use rustix::fd::{AsFd, BorrowedFd, OwnedFd};
use socket2::SockRef;

use crate::sys::readiness::{UNIX_WRITE_RETRY, conditions, is_broken_stream, is_ready};
use crate::sys::{Origin, SlotFd, source_of};

/// How `poll` shows TCP's urgent data.
const URGENT: PollFlags = if cfg!(windows) { PollFlags::RDBAND } else { PollFlags::PRI };

/// The type of a descriptor, which decides how it is read and written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Tcp,
    /// Any other socket.
    Socket,
    /// A pipe or a device.
    #[cfg(unix)]
    Pipe,
}

/// A descriptor and its state. A parked call holds an `Rc` of it, and so learns of a close.
#[derive(Debug)]
pub(crate) struct Slot {
    pub(super) fd: RefCell<Option<SlotFd>>,
    pub(super) source: Source,
    pub(super) kind: Kind,
    pub(super) origin: Origin,
    /// The last read left room in its buffer, so the next would probably find nothing. It starts with
    /// the wait, which saves a system call, and which ends at once if there is data after all.
    pub(super) is_drained: Cell<bool>,
    /// Each direction, once it has been shut down here. Windows' `poll` does not show that.
    pub(super) is_shut: [Cell<bool>; 2],
    /// Other code has had the descriptor, so its options could be anything.
    pub(crate) exposed: Cell<bool>,
}

impl Slot {
    pub(super) fn new(fd: OwnedFd, kind: Kind, origin: Origin) -> Self {
        let source = source_of(fd.as_fd());
        let (is_drained, is_shut, exposed) = Default::default();
        let fd = RefCell::new(Some(SlotFd::Own(fd)));
        Self { fd, source, kind, origin, is_drained, is_shut, exposed }
    }

    /// Passes the descriptor to `call`, which must not park. Fails if it is closed, or after a `fork`.
    #[inline(always)]
    pub(crate) fn with_fd<T>(&self, call: impl FnOnce(BorrowedFd<'_>) -> Result<T>) -> Result<T> {
        self.origin.check()?;
        call(self.fd.borrow().as_ref().ok_or(Error::Closed)?.as_fd())
    }

    /// Makes a non-blocking `call`. With a `wait`, it repeats that whenever the descriptor is ready, until
    /// it would not block, and once more after a timeout or a cancellation.
    #[inline(always)]
    pub(crate) fn transfer<T>(
        &self,
        cx: &Cx,
        direction: Direction,
        wait: Option<&Wait<'_>>,
        mut call: impl FnMut(BorrowedFd<'_>) -> Result<T>,
    ) -> Result<T> {
        let Some(wait) = wait else { return self.with_fd(call) };
        let mut parks = direction == Read && self.is_drained.take();
        loop {
            let parked = if parks { self.park(cx, direction, wait) } else { Ok(()) };
            match self.with_fd(&mut call) {
                Err(Error::WouldBlock) => parked?,
                outcome => return outcome,
            }
            if parks && direction == Read {
                self.discard_urgent_data();
            }
            parks = true;
        }
    }

    #[inline(always)]
    fn park(&self, cx: &Cx, direction: Direction, wait: &Wait<'_>) -> Result<()> {
        let retry_at = self.may_miss_event(direction).then(|| cx.now() + UNIX_WRITE_RETRY);
        let retry_at = retry_at.filter(|&at| at < wait.deadline());
        let wait = wait.until(retry_at.unwrap_or(wait.deadline()));
        match cx.park_on(&wait, &mut [Watcher::new(self.source, direction.into())]) {
            Err(Error::TimedOut) if retry_at.is_some() => Ok(()),
            parked => parked,
        }
    }

    #[inline(always)]
    fn may_miss_event(&self, direction: Direction) -> bool {
        match self.kind {
            Kind::Tcp => false,
            Kind::Socket => cfg!(unix) && direction == Write,
            // Apple's kqueue does not report the end of a FIFO, and another's pipe may be one.
            #[cfg(unix)]
            Kind::Pipe => cfg!(target_vendor = "apple") && self.exposed.get(),
        }
    }

    /// Pollers report an urgent byte as readable, though no read returns it. Left there, it would let a
    /// peer keep us spinning.
    #[cold]
    fn discard_urgent_data(&self) {
        if self.kind == Kind::Tcp {
            let buffer = &mut [MaybeUninit::uninit()];
            let _ = self.with_fd(|fd| Ok(SockRef::from(&fd).recv_out_of_band(buffer)));
        }
    }

    /// It asks the system each time, so the answer is always fresh.
    pub(super) fn readiness(&self, cx: &Cx, direction: Direction) -> Result<Readiness<'static>> {
        let may_miss_event = self.may_miss_event(direction);
        let ready = self.with_fd(|fd| match direction {
            _ if self.is_shut[direction as usize].get() => Ok(true),
            Read if self.kind == Kind::Tcp => {
                let found = conditions(fd, PollFlags::IN | URGENT)?;
                if found.contains(URGENT) {
                    self.discard_urgent_data();
                }
                // Apple's `poll` says "readable" at an urgent byte's place, if it is asked for those too.
                let asks_again = cfg!(target_vendor = "apple") || found.contains(URGENT);
                if asks_again { is_ready(fd, Read) } else { Ok(!found.is_empty()) }
            }
            _ => Ok(is_ready(fd, direction)?
                || may_miss_event && direction == Write && is_broken_stream(fd)),
        })?;
        if ready {
            // The select's arm may go on to make a blocking call, which must not wait first.
            self.is_drained.update(|is_drained| is_drained && direction == Write);
            return Ok(Readiness::ready());
        }
        let pending = Readiness::pending_on(self.source);
        Ok(if may_miss_event { pending.until(cx.now() + UNIX_WRITE_RETRY) } else { pending })
    }
}
