//! The table of a kernel's descriptors.

use std::any::Any;
use std::cell::RefCell;
use std::fmt;
use std::rc::Rc;

use cokern::net::SocketId;
use cokern::poller::Source;
use cokern::{Cx, Error, Result};
use rustix::fd::OwnedFd;

use super::slot::{Kind, Slot};
use crate::sys::Origin;

#[derive(Default)]
struct Entry {
    /// That of the open slot's id. Closing increments it, which makes old ids stale.
    generation: u32,
    is_open: bool,
    /// Kept after closing, so that the next descriptor can reuse the allocation.
    slot: Option<Rc<Slot>>,
}

/// The [`Sockets`](cokern::net::Sockets) that [`sockets`](super::sockets) makes.
pub struct WatchedSockets {
    /// By descriptor. Every system gives out low numbers first.
    entries: RefCell<Vec<Entry>>,
    /// An error here fails each attempt to open a socket.
    origin: Result<Origin>,
}

impl Default for WatchedSockets {
    fn default() -> Self {
        Self { entries: RefCell::default(), origin: Origin::here() }
    }
}

impl WatchedSockets {
    /// Those of `cx`'s kernel, if it has this kind.
    pub(crate) fn of(cx: &Cx) -> Result<&Self> {
        (cx.sockets()? as &dyn Any).downcast_ref().ok_or(Error::Unsupported)
    }

    /// Whether `source` is one of these, so that the poller will hear of its close.
    #[inline]
    pub fn holds(&self, source: Source) -> bool {
        let entries = self.entries.borrow();
        let entry = usize::try_from(source.0).ok().and_then(|index| entries.get(index));
        entry.is_some_and(|entry| entry.is_open)
    }

    /// The slot of an id that has not been closed.
    #[inline(always)]
    pub(crate) fn get(&self, id: SocketId) -> Result<Rc<Slot>> {
        let entries = self.entries.borrow();
        let entry = entries.get(id.index() as usize).filter(|it| it.generation == id.generation());
        entry.and_then(|entry| entry.slot.clone()).ok_or(Error::Closed)
    }

    /// Takes over a non-blocking descriptor.
    pub(crate) fn insert(&self, fd: OwnedFd, kind: Kind) -> Result<SocketId> {
        #[cfg(unix)]
        if kind == Kind::Pipe {
            crate::sys::sigpipe::prepare_for_writes(rustix::fd::AsFd::as_fd(&fd));
        }
        let slot = Slot::new(fd, kind, self.origin?);
        slot.origin.check()?;
        let index = u32::try_from(slot.source.0).or(Err(Error::InvalidInput))?;
        let mut entries = self.entries.borrow_mut();
        if entries.len() <= index as usize {
            entries.resize_with(index as usize + 1, Entry::default);
        }
        let entry = &mut entries[index as usize];
        match entry.slot.as_mut().and_then(Rc::get_mut) {
            Some(unused) => *unused = slot,
            None => entry.slot = Some(Rc::new(slot)),
        }
        entry.is_open = true;
        Ok(SocketId::new(index, entry.generation))
    }

    /// Takes a descriptor out of the table and the poller, and wakes those who wait on it.
    pub(crate) fn remove(&self, cx: &Cx, id: SocketId) -> Result<OwnedFd> {
        let slot = self.get(id)?;
        let fd = slot.fd.take().ok_or(Error::Closed)?;
        if let Some(entry) = self.entries.borrow_mut().get_mut(id.index() as usize) {
            (entry.generation, entry.is_open) = (id.generation().wrapping_add(1), false);
        }
        // In the child of a `fork`, the poller may share its watches with the parent.
        slot.origin.check()?;
        cx.release_source(slot.source);
        fd.into_owned()
    }
}

impl fmt::Debug for WatchedSockets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let open = self.entries.borrow().iter().filter(|entry| entry.is_open).count();
        f.debug_struct("WatchedSockets").field("open", &open).finish_non_exhaustive()
    }
}
