//! Waiting for readiness, which both pollers do through an epoll instance.
//!
//! io_uring's own poll would keep the file open after its descriptor is closed, and even briefly
//! after the process has exited. epoll does not.

mod drained;
mod instance;
mod key;
mod poll_thread;
mod watches;

use std::cell::{Cell, RefCell};
use std::fmt;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};
use std::rc::Rc;
use std::sync::Arc;

use cokern::kernel::Wait;
use cokern::net::{Direction, SocketId};
use cokern::poller::{Events, Source, Watch};
use cokern::{Cx, Result};
pub use drained::{Hint, Series};
use instance::Instance;
pub use instance::retry_without_nesting;
use key::Key;
use rustix::event::Timespec;
use rustix::event::epoll::{self, Event, EventFlags};
use rustix::io::Errno;
use watches::Watches;

use super::{Notifier, Origin, Slot, Timer, os};

const FAILED: EventFlags = EventFlags::ERR.union(EventFlags::HUP);
const EXCEPTIONS: EventFlags = FAILED.union(EventFlags::RDHUP).union(EventFlags::PRI);
/// Room for this many events at first. It doubles whenever they fill it.
const FIRST_BATCH: usize = 256;

/// An epoll instance. Each of our sockets is registered once, edge-triggered, when it first has to
/// wait.
pub struct EpollSet {
    epoll: Arc<Instance>,
    watches: RefCell<Watches>,
    batch: RefCell<Box<[MaybeUninit<Event>]>>,
    /// The number of tasks parked in [`wait`](Self::wait), and of open slots that selects have used.
    awaited: Cell<usize>,
    origin: Origin,
}

impl EpollSet {
    /// An empty one.
    pub fn new(origin: Origin) -> Result<Self> {
        let epoll = Instance::new()?;
        let watches = RefCell::new(Watches::new(Arc::clone(&epoll)));
        let batch = RefCell::new(Box::new_uninit_slice(FIRST_BATCH));
        Ok(Self { epoll, watches, batch, awaited: Cell::new(0), origin })
    }

    /// Registers the timer and the notifier, so that either ends a wait.
    pub fn include(&self, timer: &Timer, notifier: &Notifier) -> Result<()> {
        let mut watches = self.watches.borrow_mut();
        watches.add_private(&timer.fd, Key::Timer)?;
        watches.add_private(&notifier.fd, Key::Notifier)
    }

    /// Its descriptor, for the program to wait on.
    pub fn expose(&self) -> BorrowedFd<'_> {
        self.epoll.fd.expose()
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

    /// Reports the watches that are ready without a system call, such as those on regular files.
    #[inline]
    pub fn report_due(&self, events: &mut Events<'_>) {
        self.watches.borrow_mut().report_due(events);
    }

    /// Whether any task waits for an event. If none does, a poll can skip `epoll_wait`: events stay
    /// queued.
    #[inline]
    pub fn is_awaited(&self) -> bool {
        self.awaited.get() > 0 || !self.watches.borrow().is_empty()
    }

    /// Delivers every pending event, blocking for one if `waits`. Returns whether the timer has
    /// fired.
    ///
    /// None may be left for the next call: its task could time out first, and an outer event loop
    /// would get no new edge for it.
    #[inline]
    pub(super) fn collect(
        &self,
        mut waits: bool,
        events: &mut Events<'_>,
        slot: impl Fn(SocketId) -> Option<Rc<Slot>>,
    ) -> Result<bool> {
        let (mut room, mut timer_fired) = (self.batch.borrow_mut(), false);
        loop {
            let timeout = (!waits).then(Timespec::default);
            let (batch, spare) =
                match self.epoll.fd.with(|fd| epoll::wait(fd, &mut **room, timeout.as_ref())) {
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
                    Key::PollThread => self.watches.borrow_mut().report_polled(events),
                }
            }
            if !spare.is_empty() {
                return Ok(timer_fired);
            }
            // Retry with twice the room. A call returns each descriptor at most once, so this ends
            // even under a flood.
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
        self.awaited.update(|count| count + 1);
        let woken = slot.side(direction).waiter.wait(cx, wait);
        self.awaited.update(|count| count - 1);
        woken
    }

    /// Has every poll collect the events of `slot`, until it is closed. A select whose other cases are
    /// always ready never parks, and must still hear of them.
    pub(super) fn keep_watching(&self, slot: &Slot) -> Result<()> {
        if !slot.registered.get() {
            self.register(slot)?;
        }
        if !slot.selected.replace(true) {
            self.awaited.update(|count| count + 1);
        }
        Ok(())
    }

    #[cold]
    fn register(&self, slot: &Slot) -> Result<()> {
        let events = EventFlags::IN | EventFlags::OUT | EXCEPTIONS;
        slot.with_fd(|fd| self.watches.borrow_mut().add_owned(fd, Key::Socket(slot.id), events))?;
        slot.registered.set(true);
        Ok(())
    }

    /// As [`unregister`](Self::unregister), for a slot that is about to be closed or is
    /// [`exposed`](Slot::exposed).
    ///
    /// Closing a file's last descriptor removes it from the set, which saves a system call. A
    /// duplicate that we cannot know of, as between `posix_spawn` and its `exec`, only delays that:
    /// its events carry a stale id, and are ignored.
    pub(super) fn release(&self, slot: &Slot, fd: BorrowedFd<'_>) {
        self.awaited.update(|count| count - usize::from(slot.selected.take()));
        if slot.may_have_duplicate() {
            self.unregister(slot, fd);
        } else if slot.registered.replace(false) {
            self.watches.borrow_mut().forget_owned(fd);
        }
    }

    /// Removes `slot` from the set.
    pub(super) fn unregister(&self, slot: &Slot, fd: BorrowedFd<'_>) {
        if slot.registered.replace(false) {
            self.watches.borrow_mut().remove_owned(fd);
        }
    }
}

/// Records an edge, and wakes the tasks that it is for.
#[inline(always)]
fn deliver(slot: &Slot, events: EventFlags) {
    if events.intersects(EXCEPTIONS) {
        slot.had_exception.set(true);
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
        self.epoll.fd.as_fd()
    }
}

impl fmt::Debug for EpollSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EpollSet").field("epoll", &self.epoll.fd).finish_non_exhaustive()
    }
}
