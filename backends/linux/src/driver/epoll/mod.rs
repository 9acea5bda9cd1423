//! Waiting for readiness, which both pollers do through an epoll instance.
//!
//! A poll on an io_uring would keep the file open: after its descriptor is closed, and even for a
//! while after the process has gone. An epoll instance holds no file.

mod key;
mod watches;

use std::cell::{Cell, RefCell};
use std::fmt;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::rc::Rc;

use cokern::kernel::Wait;
use cokern::net::{Direction, SocketId};
use cokern::poller::{Events, Source, Watch};
use cokern::{Cx, Result};
use key::Key;
use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, Event, EventFlags};
use rustix::io::Errno;
use watches::Watches;

use super::{Notifier, Origin, Slot, Timer, os};

const FAILED: EventFlags = EventFlags::ERR.union(EventFlags::HUP);
const IRREGULAR: EventFlags = FAILED.union(EventFlags::RDHUP).union(EventFlags::PRI);
/// Room for this many events at first. It doubles whenever they fill it.
const FIRST_BATCH: usize = 256;

/// An epoll instance. Each socket of ours is registered once, for edges, when it first has to wait.
pub struct EpollSet {
    epoll: Rc<OwnedFd>,
    watches: RefCell<Watches>,
    batch: RefCell<Box<[MaybeUninit<Event>]>>,
    /// The tasks that wait for an edge.
    parked: Cell<usize>,
    origin: Origin,
}

impl EpollSet {
    /// An empty one.
    pub fn new(origin: Origin) -> Result<Self> {
        let epoll = Rc::new(epoll::create(CreateFlags::CLOEXEC).map_err(os)?);
        let watches = RefCell::new(Watches::new(Rc::clone(&epoll)));
        let batch = RefCell::new(Box::new_uninit_slice(FIRST_BATCH));
        Ok(Self { epoll, watches, batch, parked: Cell::new(0), origin })
    }

    /// Makes these two end a wait in it.
    pub fn include(&self, timer: &Timer, notifier: &Notifier) -> Result<()> {
        let mut watches = self.watches.borrow_mut();
        watches.claim(timer.as_fd(), Key::Timer, EventFlags::IN)?;
        watches.claim(notifier.as_fd(), Key::Notifier, EventFlags::IN)
    }

    /// As [`Poller::watch`](cokern::Poller::watch).
    pub fn watch(&self, watch: Watch) -> Result<()> {
        self.origin.check()?;
        self.watches.borrow_mut().watch(watch)
    }

    /// As [`Poller::unwatch`](cokern::Poller::unwatch).
    pub fn unwatch(&self, source: Source) {
        if self.origin.check().is_ok() {
            self.watches.borrow_mut().unwatch(source);
        }
    }

    /// Whether [`report_due`](Self::report_due) has anything to report.
    #[inline]
    pub fn has_due(&self) -> bool {
        self.watches.borrow().has_due()
    }

    /// Reports the watches that are due without asking the system.
    #[inline]
    pub fn report_due(&self, events: &mut Events<'_>) {
        self.watches.borrow_mut().report_due(events);
    }

    /// Whether a task waits for an event. Edges keep until one does.
    #[inline]
    pub fn is_awaited(&self) -> bool {
        self.parked.get() > 0 || !self.watches.borrow().is_empty()
    }

    /// Passes on every event, and if it `waits`, at least one. Returns whether the timer has fired.
    ///
    /// One that was left for the next call could come after its task's timeout, and would raise no
    /// new edge for a host.
    #[inline]
    pub(super) fn collect(
        &self,
        mut waits: bool,
        events: &mut Events<'_>,
        slot: impl Fn(SocketId) -> Option<Rc<Slot>>,
    ) -> Result<bool> {
        let (mut room, mut timer_fired) = (self.batch.borrow_mut(), false);
        loop {
            let (batch, spare) = match epoll::wait(
                &self.epoll,
                &mut **room,
                (!waits).then(Timespec::default).as_ref(),
            ) {
                Err(Errno::INTR) => return Ok(timer_fired),
                outcome => outcome.map_err(os)?,
            };
            for &mut Event { flags, data, .. } in batch {
                match data.into() {
                    Key::Socket(id) => _ = slot(id).map(|slot| deliver(&slot, flags)),
                    Key::Watch(fd, serial) => {
                        self.watches.borrow_mut().report(fd, serial, flags, events)
                    }
                    Key::Timer => timer_fired = true,
                    Key::Notifier => {}
                }
            }
            if !spare.is_empty() {
                return Ok(timer_fired);
            }
            // A call gives each descriptor once, so this ends even under a flood.
            (*room, waits) = (Box::new_uninit_slice(2 * room.len()), false);
        }
    }

    /// Parks until a call in `direction` is worth trying, or the slot is closed.
    #[inline(always)]
    pub(super) fn wait(
        &self,
        cx: &Cx,
        slot: &Slot,
        direction: Direction,
        wait: &Wait<'_>,
    ) -> Result<()> {
        if !slot.registered.get() {
            self.register(slot)?;
        }
        self.parked.update(|count| count + 1);
        let woken = slot.side(direction).waiter.wait(cx, wait);
        self.parked.update(|count| count - 1);
        woken
    }

    #[cold]
    fn register(&self, slot: &Slot) -> Result<()> {
        let events = EventFlags::IN | EventFlags::OUT | IRREGULAR;
        slot.with_fd(|fd| self.watches.borrow_mut().claim(fd, Key::Socket(slot.id), events))?;
        slot.registered.set(true);
        Ok(())
    }

    /// Stops reporting the edges of `slot`. Closing would not, while a duplicate is open.
    pub(super) fn unregister(&self, slot: &Slot, fd: BorrowedFd<'_>) {
        if slot.registered.replace(false) {
            self.watches.borrow_mut().disclaim(fd);
        }
    }
}

/// Records an edge, and wakes the tasks that it is for.
#[inline(always)]
fn deliver(slot: &Slot, events: EventFlags) {
    if events.intersects(IRREGULAR) {
        slot.irregular.set(true);
    }
    if events.intersects(EventFlags::IN | FAILED) {
        slot.side(Direction::Read).set_ready();
    }
    if events.intersects(EventFlags::OUT | FAILED) {
        slot.side(Direction::Write).set_ready();
    }
}

impl AsFd for EpollSet {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}

impl fmt::Debug for EpollSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EpollSet").field("epoll", &self.epoll).finish_non_exhaustive()
    }
}
