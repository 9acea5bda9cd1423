//! The table of a kernel's descriptors.

use std::any::Any;
use std::cell::RefCell;
use std::fmt;
use std::os::fd::OwnedFd;
use std::rc::Rc;

use cokern::net::{Socket, SocketId};
use cokern::poller::Events;
use cokern::{Cx, Error, Result};

use super::engine::Engine;
use super::{Completion, EpollSet, Kind, Origin, Slot};

struct Entry {
    /// That of the open slot's id. Closing increments it, which makes old ids stale.
    generation: u32,
    /// Kept after closing, so that the next descriptor can reuse the allocation.
    slot: Rc<Slot>,
}

/// A kernel's descriptors, and the engine that waits for them. This is the `Sockets` of both pollers.
pub struct Descriptors {
    entries: RefCell<Vec<Entry>>,
    free: RefCell<Vec<u32>>,
    pub(crate) engine: Engine,
    origin: Origin,
}

impl Descriptors {
    /// An empty table. If there is a `ring`, streams and files are read and written through it.
    pub fn new(epoll: EpollSet, ring: Option<Rc<dyn Completion>>, origin: Origin) -> Rc<Self> {
        let engine = Engine { epoll, ring };
        Rc::new(Self { entries: RefCell::default(), free: RefCell::default(), engine, origin })
    }

    /// Where its descriptors wait for readiness.
    #[inline]
    pub fn epoll(&self) -> &EpollSet {
        &self.engine.epoll
    }

    /// Delivers the events of [`epoll`](Self::epoll), blocking for one if `waits`. Returns whether
    /// the timer has fired.
    pub fn collect(&self, waits: bool, events: &mut Events<'_>) -> Result<bool> {
        self.epoll().collect(waits, events, |id| self.get(id).ok())
    }

    /// The table of `cx`'s kernel, if it has a Linux poller.
    pub(crate) fn of(cx: &Cx) -> Result<&Self> {
        (cx.sockets()? as &dyn Any).downcast_ref().ok_or(Error::Unsupported)
    }

    /// Takes over a descriptor that other code has made, and may share.
    pub(crate) fn insert_foreign(&self, cx: &Cx, fd: OwnedFd, kind: Kind) -> Result<Socket> {
        let id = self.insert(fd, kind)?;
        let (socket, slot) = (Socket::new(cx, id), self.get(id)?);
        slot.exposed.set(true);
        // Duplicate it now, so that a program that later runs out of descriptors can still log.
        if matches!(kind, Kind::Terminal | Kind::Disk) {
            slot.fallback()?;
        }
        Ok(socket)
    }

    /// The slot of an id that has not been closed.
    #[inline(always)]
    pub fn get(&self, id: SocketId) -> Result<Rc<Slot>> {
        match self.entries.borrow().get(id.index() as usize) {
            Some(entry) if entry.generation == id.generation() => Ok(Rc::clone(&entry.slot)),
            _ => Err(Error::Closed),
        }
    }

    pub(crate) fn insert(&self, fd: OwnedFd, kind: Kind) -> Result<SocketId> {
        self.origin.check()?;
        let mut entries = self.entries.borrow_mut();
        let Some(index) = self.free.borrow_mut().pop() else {
            // The cast is lossless: there are no more entries than descriptors, which have 31 bits.
            let id = SocketId::new(entries.len() as u32, 0);
            let slot = Rc::new(Slot::new(fd, id, kind, self.origin));
            entries.push(Entry { generation: 0, slot });
            return Ok(id);
        };
        let entry = &mut entries[index as usize];
        let id = SocketId::new(index, entry.generation);
        let slot = Slot::new(fd, id, kind, self.origin);
        match Rc::get_mut(&mut entry.slot) {
            Some(unused) => *unused = slot,
            None => entry.slot = Rc::new(slot),
        }
        Ok(id)
    }

    /// Takes a descriptor out of the table and the engine, and wakes those who wait on it.
    pub(crate) fn remove(&self, cx: &Cx, id: SocketId) -> Result<OwnedFd> {
        self.get(id)?.exposed.set(true);
        self.remove_to_close(cx, id)
    }

    /// As [`remove`](Self::remove), for a caller that will close the descriptor.
    pub(super) fn remove_to_close(&self, cx: &Cx, id: SocketId) -> Result<OwnedFd> {
        let slot = self.get(id)?;
        let fd = slot.take_fd().ok_or(Error::Closed)?;
        self.entries.borrow_mut()[id.index() as usize].generation = id.generation().wrapping_add(1);
        self.free.borrow_mut().push(id.index());
        self.origin.check()?;
        self.engine.release(cx, &slot, fd.as_fd());
        fd.into_owned()
    }
}

impl fmt::Debug for Descriptors {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let open = self.entries.borrow().len() - self.free.borrow().len();
        f.debug_struct("Descriptors").field("open", &open).finish_non_exhaustive()
    }
}
