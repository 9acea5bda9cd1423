//! Our own sockets: each is registered once, for edges, when it first has to wait.

use std::cell::{Cell, RefCell};
use std::os::fd::{AsRawFd, BorrowedFd};

use cokern::kernel::Wait;
use cokern::net::Direction;
use cokern::poller::Source;
use cokern::{Cx, Result};
use cokern_linux::driver::{Engine, Slot, prefetch, prefetch_callers};
use rustix::event::epoll::EventFlags;

use crate::key::Key;
use crate::watches::Watches;

const FAILED: EventFlags = EventFlags::ERR.union(EventFlags::HUP);
const IRREGULAR: EventFlags = FAILED.union(EventFlags::RDHUP).union(EventFlags::PRI);

/// The part of the poller that sockets share, and may outlive it with.
#[derive(Debug)]
pub(crate) struct Registry {
    pub(crate) watches: RefCell<Watches>,
    /// Tasks that wait on a socket.
    pub(crate) parked: Cell<usize>,
}

impl Registry {
    #[cold]
    fn register(&self, slot: &Slot) -> Result<()> {
        let events = EventFlags::IN | EventFlags::OUT | IRREGULAR;
        slot.with_fd(|fd| self.watches.borrow_mut().claim(fd, Key::Socket(slot.id), events))?;
        slot.registered.set(true);
        Ok(())
    }
}

/// Starts fetching what [`deliver`] will need, so that the cache misses of a batch overlap.
#[inline]
pub(crate) fn prepare_delivery(slot: &Slot) {
    let frame = slot.side(Direction::Read).frame.get();
    [frame.wrapping_sub(64), frame, frame.wrapping_add(64)].into_iter().for_each(prefetch);
}

/// Records an edge, and wakes the tasks that it is for.
#[inline]
pub(crate) fn deliver(slot: &Slot, events: EventFlags) {
    if events.intersects(IRREGULAR) {
        slot.irregular.set(true);
    }
    for (direction, flag) in
        [(Direction::Read, EventFlags::IN), (Direction::Write, EventFlags::OUT)]
    {
        let side = slot.side(direction);
        if events.intersects(flag | FAILED) && !side.ready.replace(true) {
            while side.waiter.notify_one() {}
        }
    }
}

impl Engine for Registry {
    #[inline(always)]
    fn wait(&self, cx: &Cx, slot: &Slot, direction: Direction, wait: &Wait<'_>) -> Result<()> {
        if !slot.registered.get() {
            self.register(slot)?;
        }
        self.parked.update(|count| count + 1);
        let (side, wait) = (slot.side(direction), wait.external());
        side.frame.set(std::ptr::from_ref(&wait).addr());
        let woken = side.waiter.wait(cx, &wait);
        prefetch_callers(&wait);
        self.parked.update(|count| count - 1);
        woken
    }

    fn release(&self, cx: &Cx, slot: &Slot, fd: BorrowedFd<'_>) {
        cx.wake_source(Source(fd.as_raw_fd() as u64));
        if slot.registered.get() {
            // Closing would not do it while a duplicate is open.
            self.watches.borrow_mut().disclaim(fd);
            deliver(slot, FAILED);
        }
    }
}
