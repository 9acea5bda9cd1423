//! The table of a kernel's descriptors.

use std::any::Any;
use std::cell::RefCell;
use std::fmt;
use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;

use cokern::net::{Socket, SocketId};
use cokern::poller::Events;
use cokern::{Cx, Error, Result};

use super::engine::Engine;
use super::{Completion, EpollSet, Kind, Origin, Slot};

struct Place {
    /// Of the slot while it is open, and otherwise of the next.
    generation: u32,
    /// Kept after it is closed, so that the next one allocates nothing.
    slot: Rc<Slot>,
}

/// A kernel's descriptors, and the engine that waits for them. This is the `Sockets` of both pollers.
pub struct Descriptors {
    places: RefCell<Vec<Place>>,
    free: RefCell<Vec<u32>>,
    pub(crate) engine: Engine,
    origin: Origin,
}

impl Descriptors {
    /// An empty table. With a `ring`, that makes the reads and writes of streams and files.
    pub fn new(epoll: EpollSet, ring: Option<Rc<dyn Completion>>, origin: Origin) -> Rc<Self> {
        let engine = Engine { epoll, ring };
        Rc::new(Self { places: RefCell::default(), free: RefCell::default(), engine, origin })
    }

    /// Where its descriptors wait for readiness.
    #[inline]
    pub fn epoll(&self) -> &EpollSet {
        &self.engine.epoll
    }

    /// Passes on the events of [`epoll`](Self::epoll), and if it `waits`, at least one. Returns
    /// whether the timer has fired.
    pub fn collect(&self, waits: bool, events: &mut Events<'_>) -> Result<bool> {
        self.epoll().collect(waits, events, |id| self.get(id).ok())
    }

    /// The table of `cx`'s kernel, if it has a Linux poller.
    pub(crate) fn of(cx: &Cx) -> Result<&Self> {
        (cx.sockets()? as &dyn Any).downcast_ref().ok_or(Error::Unsupported)
    }

    /// Makes a non-blocking descriptor a socket of `cx`'s kernel.
    pub(crate) fn adopt<T: From<Socket>>(cx: &Cx, fd: OwnedFd, kind: Kind) -> Result<T> {
        Ok(Socket::new(cx, Self::of(cx)?.insert(fd, kind)?).into())
    }

    /// [`adopt`](Self::adopt) for a descriptor that other code has made, and may share.
    pub(crate) fn adopt_foreign<T: From<Socket>>(cx: &Cx, fd: OwnedFd, kind: Kind) -> Result<T> {
        let socket = Self::adopt(cx, fd, kind)?;
        let slot = Self::expose(&socket)?;
        // Now, so that a program can still log once it has run out of descriptors.
        if matches!(kind, Kind::Terminal | Kind::Disk) {
            slot.substitute()?;
        }
        Ok(socket.into())
    }

    /// The slot of an open socket, whose descriptor other code is about to get.
    pub(crate) fn expose(socket: &Socket) -> Result<Rc<Slot>> {
        Self::slot_of(socket).inspect(|slot| slot.exposed.set(true))
    }

    /// The slot of an open socket.
    pub(crate) fn slot_of(socket: &Socket) -> Result<Rc<Slot>> {
        socket.control(|_, cx, id| Self::of(cx)?.get(id))
    }

    /// The slot of an id that has not been closed.
    #[inline(always)]
    pub fn get(&self, id: SocketId) -> Result<Rc<Slot>> {
        match self.places.borrow().get(id.index() as usize) {
            Some(place) if place.generation == id.generation() => Ok(Rc::clone(&place.slot)),
            _ => Err(Error::Closed),
        }
    }

    pub(super) fn insert(&self, fd: OwnedFd, kind: Kind) -> Result<SocketId> {
        self.origin.check()?;
        let mut places = self.places.borrow_mut();
        let Some(index) = self.free.borrow_mut().pop() else {
            // There are fewer places than descriptors, whose numbers have 31 bits.
            let id = SocketId::new(places.len() as u32, 0);
            let slot = Rc::new(Slot::new(fd, id, kind, self.origin));
            places.push(Place { generation: 0, slot });
            return Ok(id);
        };
        let place = &mut places[index as usize];
        let id = SocketId::new(index, place.generation);
        let slot = Slot::new(fd, id, kind, self.origin);
        match Rc::get_mut(&mut place.slot) {
            Some(unused) => *unused = slot,
            None => place.slot = Rc::new(slot),
        }
        Ok(id)
    }

    /// Takes a descriptor out of the table and the engine, and wakes those who wait on it.
    pub(crate) fn remove(&self, cx: &Cx, id: SocketId) -> Result<OwnedFd> {
        let slot = self.get(id)?;
        let fd = slot.take_fd().ok_or(Error::Closed)?;
        self.places.borrow_mut()[id.index() as usize].generation = id.generation().wrapping_add(1);
        self.free.borrow_mut().push(id.index());
        self.origin.check()?;
        self.engine.release(cx, &slot, fd.as_fd());
        Ok(fd)
    }
}

impl fmt::Debug for Descriptors {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let open = self.places.borrow().len() - self.free.borrow().len();
        f.debug_struct("Descriptors").field("open", &open).finish_non_exhaustive()
    }
}
