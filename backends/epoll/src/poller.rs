//! The poller: one `epoll_wait` for sockets, watches, the timer and the waker.

use std::cell::{Cell, RefCell};
use std::fmt;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::rc::Rc;
use std::sync::Arc;
use std::task::Waker;

use cokern::net::Sockets;
use cokern::poller::{Events, Source, Timeout, Watch};
use cokern::{Instant, Poller, Result, Shared};
use cokern_linux::driver::{Descriptors, Notifier, Origin, Timer, now, os};
use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, Event, EventFlags};
use rustix::io::Errno;

use crate::key::Key;
use crate::registry::{Registry, deliver};
use crate::watches::Watches;

/// Events taken in one call. Any more stay in the kernel, ahead of later ones.
const BATCH: usize = 256;

/// A [`Poller`] on epoll. A [`Source`] is a descriptor, and the clock is `CLOCK_MONOTONIC`.
///
/// [`as_fd`](AsFd::as_fd) gives one descriptor for another loop to wait on. After a
/// [`step`](cokern::Kernel::step) it is readable when the next is due, timers included.
///
/// In the child of a `fork`, it and its sockets fail with [`Error::Forked`](cokern::Error::Forked),
/// and can be dropped without disturbing the parent.
pub struct Epoll {
    epoll: Rc<OwnedFd>,
    registry: Rc<Registry>,
    descriptors: Rc<Descriptors>,
    timer: Timer,
    notifier: Arc<Notifier>,
    origin: Origin,
    batch: Box<[MaybeUninit<Event>]>,
    /// A host has asked for the descriptor, which therefore has to show when a step is due.
    exposed: Cell<bool>,
    /// When the last step said that the next is due.
    next_step: Timeout,
}

impl Epoll {
    /// Opens a poller, which takes three descriptors.
    ///
    /// # Errors
    /// The system's, such as running out of descriptors.
    pub fn new() -> Result<Self> {
        let origin = Origin::here()?;
        let epoll = Rc::new(epoll::create(CreateFlags::CLOEXEC).map_err(os)?);
        let (timer, notifier) = (Timer::new()?, Notifier::new(origin)?);
        let mut watches = Watches::new(Rc::clone(&epoll));
        watches.claim(timer.as_fd(), Key::Timer, EventFlags::IN)?;
        watches.claim(notifier.as_fd(), Key::Notifier, EventFlags::IN)?;
        let registry = Rc::new(Registry { watches: RefCell::new(watches) });
        Ok(Self {
            epoll,
            descriptors: Descriptors::for_readiness(registry.clone(), origin),
            registry,
            timer,
            notifier,
            origin,
            batch: Box::new_uninit_slice(BATCH),
            exposed: Cell::new(false),
            next_step: Timeout::Never,
        })
    }

    /// Makes sure that a wait would end by `timeout`, and returns whether to wait at all.
    fn prepare(&self, timeout: Timeout) -> Result<bool> {
        Ok(match timeout {
            Timeout::Immediate => false,
            // A timer that is set too early costs one idle wake, where moving it would cost a call
            // for each timeout that is cancelled.
            Timeout::At(deadline) if deadline < self.timer.deadline() => {
                deadline > now() && self.timer.set(timeout).map(|()| true)?
            }
            Timeout::At(_) | Timeout::Never => true,
        })
    }

    fn announce_next_step(&self) -> Result<()> {
        self.origin.check()?;
        let due = self.registry.watches.borrow().has_due();
        self.timer.set(if due { Timeout::Immediate } else { self.next_step })
    }
}

impl Poller for Epoll {
    #[inline]
    fn now(&self) -> Instant {
        now()
    }

    fn watch(&mut self, watch: Watch) -> Result<()> {
        self.origin.check()?;
        self.registry.watches.borrow_mut().watch(watch)
    }

    fn unwatch(&mut self, source: Source) {
        if self.origin.check().is_ok() {
            self.registry.watches.borrow_mut().unwatch(source);
        }
    }

    fn poll(&mut self, timeout: Timeout, events: &mut Events<'_>) -> Result<()> {
        self.origin.check()?;
        let mut watches = self.registry.watches.borrow_mut();
        let waits = !watches.has_due() && self.prepare(timeout)?;
        watches.report_due(events);
        if !waits && watches.is_empty() && !self.descriptors.awaits_edges() && !self.exposed.get() {
            // Edges keep, and nobody needs one now.
            return Ok(());
        }
        let limit = (!waits).then(Timespec::default);
        let batch = match epoll::wait(&self.epoll, &mut *self.batch, limit.as_ref()) {
            Err(Errno::INTR) => return Ok(()),
            outcome => outcome.map_err(os)?.0,
        };
        for &mut Event { flags, data, .. } in batch {
            match data.into() {
                Key::Socket(id) => _ = self.descriptors.get(id).map(|slot| deliver(&slot, flags)),
                Key::Watch(fd, serial) => watches.report(fd, serial, flags, events),
                Key::Timer => self.timer.fired(),
                Key::Notifier => {}
            }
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
            // The next step meets the same error, and can report it.
            let _ = self.announce_next_step();
        }
        self.epoll.as_fd()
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
