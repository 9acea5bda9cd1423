//! The poller: one `io_uring_enter` submits, waits and collects.

use std::fmt;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::rc::Rc;
use std::sync::Arc;
use std::task::Waker;

use cokern::net::Sockets;
use cokern::poller::{Events, Source, Timeout, Watch};
use cokern::{Error, Instant, Poller, Result, Shared};
use cokern_os::backend::{Origin, now};
use cokern_os::driver::{Descriptors, EpollSet};

use crate::outer_loop::OuterLoopFd;
use crate::ring::{Ring, WaitLimit};

/// cokern polls after 128 task switches, so a queue of this size is seldom full.
const DEFAULT_ENTRIES: u32 = 512;
const MOST_ENTRIES: u32 = 32_768;

/// A [`Poller`] on io_uring. A [`Source`] is a descriptor, and the clock is `CLOCK_MONOTONIC`.
///
/// [`as_fd`](AsFd::as_fd) gives one descriptor for another loop to wait on. After a
/// [`step`](cokern::Kernel::step) it is readable when the next is due, timers included.
///
/// In the child of a `fork`, it and its sockets fail with [`Error::Forked`], and can be dropped
/// without disturbing the parent.
///
/// Dropping it and its last socket waits for Linux to take the ring down, which takes some
/// milliseconds. Linux would otherwise interrupt a later call of the thread's.
pub struct Uring {
    ring: Rc<Ring>,
    descriptors: Rc<Descriptors>,
    outer_loop: OuterLoopFd,
    /// When the next step is due, as given to `flush`.
    next_step: Timeout,
}

impl Uring {
    /// Opens a ring, which takes six descriptors.
    ///
    /// # Errors
    /// [`Error::NoIoUring`]; or the system's, such as running out of descriptors.
    pub fn new() -> Result<Self> {
        Self::with_entries(DEFAULT_ENTRIES)
    }

    /// As [`new`](Self::new), with room to queue `entries` operations between two system calls. It
    /// does not limit how many can be running.
    ///
    /// # Errors
    /// As [`new`](Self::new); [`Error::InvalidInput`] unless `entries` is from 1 to 32,768.
    pub fn with_entries(entries: u32) -> Result<Self> {
        if !(1..=MOST_ENTRIES).contains(&entries) {
            return Err(Error::InvalidInput);
        }
        let origin = Origin::here()?;
        let epoll = EpollSet::new(origin)?;
        let ring = Rc::new(Ring::new(entries, epoll.as_fd().as_raw_fd(), origin)?);
        let descriptors = Descriptors::new(epoll, Some(ring.clone()), origin);
        Ok(Self { ring, descriptors, outer_loop: OuterLoopFd::new()?, next_step: Timeout::Never })
    }

    fn announce_next_step(&self, next: Timeout) -> Result<()> {
        let due = self.descriptors.epoll().has_due();
        self.outer_loop.announce_next_step(&self.ring, if due { Timeout::Immediate } else { next })
    }

    fn submit(&self) -> Result<()> {
        self.ring.check_origin()?;
        if self.ring.may_have_work() { self.ring.enter(WaitLimit::NoWait) } else { Ok(()) }
    }
}

impl Poller for Uring {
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
        self.ring.check_origin()?;
        let epoll = self.descriptors.epoll();
        match timeout {
            Timeout::Immediate => self.submit(),
            _ if self.ring.has_events() || epoll.has_due() => self.submit(),
            Timeout::At(deadline) => self.ring.enter(WaitLimit::For(deadline - now())),
            Timeout::Never => self.ring.enter(WaitLimit::Forever),
        }?;
        self.ring.reap()?;
        self.ring.woken.set(false);
        epoll.report_due(events);
        // `enter` runs only part of the deferred work, and the completion that says that epoll is
        // readable may be in the rest.
        if self.ring.epoll_is_due.replace(false)
            || epoll.is_awaited() && self.ring.has_deferred_work()
        {
            self.descriptors.collect(false, events)?;
        }
        Ok(())
    }

    fn waker(&self) -> Waker {
        Arc::clone(&self.ring.notifier).into()
    }

    fn flush(&mut self, next: Timeout) -> Result<()> {
        self.next_step = next;
        self.submit()?;
        if self.outer_loop.exposed.get() { self.announce_next_step(next) } else { Ok(()) }
    }

    fn sockets(&self) -> Option<Shared<dyn Sockets>> {
        Some(Rc::clone(&self.descriptors).into())
    }
}

impl AsFd for Uring {
    fn as_fd(&self) -> BorrowedFd<'_> {
        if !self.outer_loop.exposed.replace(true) {
            // `as_fd` cannot fail. The next step gets the same error, and reports it.
            let _ = self.announce_next_step(self.next_step);
        }
        self.outer_loop.fd.as_fd()
    }
}

impl AsRawFd for Uring {
    fn as_raw_fd(&self) -> RawFd {
        self.as_fd().as_raw_fd()
    }
}

impl fmt::Debug for Uring {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Uring").field("sockets", &self.descriptors).finish_non_exhaustive()
    }
}
