//! Our own sockets: each is registered once, for edges, when it first has to wait.

use std::cell::RefCell;
use std::os::fd::BorrowedFd;

use cokern::Result;
use cokern::net::Direction;
use cokern_linux::driver::{Readiness, Slot};
use rustix::event::epoll::EventFlags;

use crate::key::Key;
use crate::watches::Watches;

const FAILED: EventFlags = EventFlags::ERR.union(EventFlags::HUP);
const IRREGULAR: EventFlags = FAILED.union(EventFlags::RDHUP).union(EventFlags::PRI);

/// The part of the poller that sockets share, and may outlive it with.
#[derive(Debug)]
pub(crate) struct Registry {
    pub(crate) watches: RefCell<Watches>,
}

impl Readiness for Registry {
    fn register(&self, slot: &Slot) -> Result<()> {
        let events = EventFlags::IN | EventFlags::OUT | IRREGULAR;
        slot.with_fd(|fd| self.watches.borrow_mut().claim(fd, Key::Socket(slot.id), events))
    }

    fn unregister(&self, fd: BorrowedFd<'_>) {
        self.watches.borrow_mut().disclaim(fd);
    }
}

/// Records an edge, and wakes the tasks that it is for.
#[inline(always)]
pub(crate) fn deliver(slot: &Slot, events: EventFlags) {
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
