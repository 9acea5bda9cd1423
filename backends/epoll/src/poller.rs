//! The poller: one `epoll_wait` for sockets, watches, the timer and the waker.

use std::cell::Cell;
use std::fmt;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::rc::Rc;
use std::sync::Arc;
use std::task::Waker;

use cokern::net::Sockets;
use cokern::poller::{Events, Source, Timeout, Watch};
use cokern::{Instant, Poller, Result, Shared};
use cokern_os::backend::{Origin, now};
use cokern_os::driver::{Descriptors, EpollSet, Notifier, Timer};

/// A [`Poller`] on epoll. A [`Source`] is a descriptor, and the clock is `CLOCK_MONOTONIC`.
///
/// [`as_fd`](AsFd::as_fd) gives one descriptor for another loop to wait on. After a
/// [`step`](cokern::Kernel::step) it is readable when the next is due, timers included.
///
/// In the child of a `fork`, it and its sockets fail with [`Error::Forked`](cokern::Error::Forked),
/// and can be dropped without disturbing the parent.
pub struct Epoll {
    descriptors: Rc<Descriptors>,
    timer: Timer,
    notifier: Arc<Notifier>,
    origin: Origin,
    /// `as_fd` has been called, so each step must arm the timer for the outer event loop.
    exposed: Cell<bool>,
    /// When the next step is due, as given to `flush`.
    next_step: Timeout,
}

impl Epoll {
    /// Opens a poller, which takes three descriptors.
    ///
    /// # Errors
    /// The system's, such as running out of descriptors.
    pub fn new() -> Result<Self> {
        let origin = Origin::here()?;
        let (epoll, timer, notifier) =
            (EpollSet::new(origin)?, Timer::new()?, Notifier::new(origin)?);
        epoll.include(&timer, &notifier)?;
        Ok(Self {
            descriptors: Descriptors::new(epoll, None, origin),
            timer,
            notifier,
            origin,
            exposed: Cell::new(false),
            next_step: Timeout::Never,
        })
    }

    /// Arms the timer if `timeout` needs it, and returns whether `epoll_wait` should block.
    fn prepare(&self, timeout: Timeout) -> Result<bool> {
        Ok(match timeout {
            Timeout::Immediate => false,
            // Only ever move the timer earlier. One that fires early costs a spurious wake, whereas
            // moving it later would cost a system call for each timeout that is cancelled.
            Timeout::At(deadline) if deadline < self.timer.deadline() => {
                deadline > now() && self.timer.set(timeout).map(|()| true)?
            }
            Timeout::At(_) | Timeout::Never => true,
        })
    }

    /// Makes the epoll descriptor readable when the next step is due.
    fn announce_next_step(&self) -> Result<()> {
        self.origin.check()?;
        let due = self.descriptors.epoll().has_due();
        self.timer.set(if due { Timeout::Immediate } else { self.next_step })
    }
}

impl Poller for Epoll {
    #[inline]
    fn now(&self) -> Instant {
        now()
    }

    fn watch(&mut self, watch: Watch) -> Result<()> {
        self.descriptors.epoll().watch(watch)
    }

    fn unwatch(&mut self, source: Source) {
        self.descriptors.epoll().unwatch(source);
    }

    fn poll(&mut self, timeout: Timeout, events: &mut Events<'_>) -> Result<()> {
        self.origin.check()?;
        let epoll = self.descriptors.epoll();
        let waits = !epoll.has_due() && self.prepare(timeout)?;
        epoll.report_due(events);
        if (waits || epoll.is_awaited() || self.exposed.get())
            && self.descriptors.collect(waits, events)?
        {
            self.timer.fired();
        }
        Ok(())
    }

    fn waker(&self) -> Waker {
        Arc::clone(&self.notifier).into()
    }

    fn flush(&mut self, next: Timeout) -> Result<()> {
        self.next_step = next;
        if self.exposed.get() { self.announce_next_step() } else { Ok(()) }
    }

    fn sockets(&self) -> Option<Shared<dyn Sockets>> {
        Some(Rc::clone(&self.descriptors).into())
    }
}

impl AsFd for Epoll {
    fn as_fd(&self) -> BorrowedFd<'_> {
        if !self.exposed.replace(true) {
            // `as_fd` cannot fail. The next step gets the same error, and reports it.
            let _ = self.announce_next_step();
        }
        self.descriptors.epoll().expose()
    }
}

impl AsRawFd for Epoll {
    fn as_raw_fd(&self) -> RawFd {
        self.as_fd().as_raw_fd()
    }
}

impl fmt::Debug for Epoll {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Epoll").field("sockets", &self.descriptors).finish_non_exhaustive()
    }
}
