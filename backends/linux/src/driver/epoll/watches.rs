//! The epoll instance's interest list.
//!
//! A foreign descriptor can be closed, duplicated or replaced behind our back, so nothing is assumed
//! of it: each watch is registered anew, one-shot and level-triggered. What a closed one leaves in
//! the list can fire once at most, and its serial number shows that it is stale.

#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::rc::Rc;

use cokern::poller::{Events, Interest, Source, Watch};
use cokern::{Error, Result};
use rustix::event::epoll::{self, EventFlags};
use rustix::io::Errno;

use super::key::Key;
use crate::driver::os;

/// What is known of one descriptor number.
#[derive(Debug, Default)]
struct Entry {
    watch: Option<Watch>,
    serial: u32,
    /// It was in the list when last seen, which only says which call to try first.
    listed: bool,
    /// It is one of ours, and listed for edges.
    claimed: bool,
    /// The list takes a descriptor once, so a watch on a claimed one goes through a duplicate.
    stand_in: Option<OwnedFd>,
}

#[derive(Debug)]
pub(super) struct Watches {
    epoll: Rc<OwnedFd>,
    entries: Vec<Entry>,
    active: usize,
    /// Watches that the next poll reports without asking: epoll refuses files, which never block.
    due: BTreeMap<Source, Watch>,
}

fn borrow<'a>(fd: RawFd) -> BorrowedFd<'a> {
    // SAFETY: it is not -1. It goes only to calls that leave the file as it is, and that fail if it
    // is not open.
    unsafe { BorrowedFd::borrow_raw(fd) }
}

impl Watches {
    pub(super) fn new(epoll: Rc<OwnedFd>) -> Self {
        Self { epoll, entries: Vec::new(), active: 0, due: BTreeMap::new() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.active == 0
    }

    pub(super) fn has_due(&self) -> bool {
        !self.due.is_empty()
    }

    /// Only for a number that has proved to be open, so that a wild one takes no memory.
    fn entry(&mut self, fd: RawFd) -> &mut Entry {
        let index = fd as usize;
        if index >= self.entries.len() {
            self.entries.resize_with(index + 1, Entry::default);
        }
        &mut self.entries[index]
    }

    /// Adds or changes a registration, whichever it takes.
    fn list(
        &self,
        fd: BorrowedFd<'_>,
        key: Key,
        events: EventFlags,
        listed: bool,
    ) -> Result<(), Errno> {
        let call = |listed| match listed {
            true => epoll::modify(&self.epoll, fd, key.into(), events),
            false => epoll::add(&self.epoll, fd, key.into(), events),
        };
        match call(listed) {
            Err(Errno::NOENT | Errno::EXIST) => call(!listed),
            outcome => outcome,
        }
    }

    /// Lists a descriptor of ours for edges, until [`disclaim`](Self::disclaim).
    pub(super) fn claim(&mut self, fd: BorrowedFd<'_>, key: Key, events: EventFlags) -> Result<()> {
        self.list(fd, key, events | EventFlags::ET, false).map_err(os)?;
        let entry = self.entry(fd.as_raw_fd());
        (entry.claimed, entry.listed) = (true, false);
        // This has displaced any watch. A spurious report makes its tasks start another.
        if let Some(watch) = self.end(fd.as_raw_fd()) {
            self.due.insert(watch.source(), watch);
        }
        Ok(())
    }

    pub(super) fn disclaim(&mut self, fd: BorrowedFd<'_>) {
        self.entry(fd.as_raw_fd()).claimed = false;
        let _ = epoll::delete(&self.epoll, fd);
    }

    pub(super) fn watch(&mut self, watch: Watch) -> Result<()> {
        let fd = descriptor(watch.source())?;
        let blank = Entry::default();
        let known = self.entries.get(fd as usize).unwrap_or(&blank);
        let serial = known.serial.wrapping_add(1);
        let stand_in = known.claimed.then(|| borrow(fd).try_clone_to_owned()).transpose()?;
        let target = stand_in.as_ref().map_or(borrow(fd), AsFd::as_fd);
        let events = events_for(watch.interest());
        let listed =
            self.list(target, Key::Watch(fd, serial), events | EventFlags::ONESHOT, known.listed);
        if listed != Err(Errno::PERM) {
            listed.map_err(os)?;
        }
        self.end(fd);
        let entry = self.entry(fd);
        (entry.serial, entry.listed) = (serial, listed.is_ok() && stand_in.is_none());
        if listed.is_ok() {
            (entry.watch, entry.stand_in) = (Some(watch), stand_in);
            self.active += 1;
        } else if watch.interest() != Interest::PRIORITY {
            self.due.insert(watch.source(), watch);
        }
        Ok(())
    }

    pub(super) fn unwatch(&mut self, source: Source) {
        let Ok(fd) = descriptor(source) else { return };
        if self.end(fd).is_some() && std::mem::take(&mut self.entry(fd).listed) {
            // It may have been closed.
            let _ = epoll::delete(&self.epoll, borrow(fd));
        }
    }

    /// Forgets the watch on `fd`, and returns it if epoll had it.
    fn end(&mut self, fd: RawFd) -> Option<Watch> {
        self.due.remove(&Source(fd as u64));
        let entry = self.entries.get_mut(fd as usize)?;
        if let Some(stand_in) = entry.stand_in.take() {
            let _ = epoll::delete(&self.epoll, stand_in);
        }
        entry.watch.take().inspect(|_| self.active -= 1)
    }

    pub(super) fn report(
        &mut self,
        fd: RawFd,
        serial: u32,
        flags: EventFlags,
        events: &mut Events<'_>,
    ) {
        if self.entry(fd).serial == serial
            && let Some(watch) = self.end(fd)
        {
            events.push(watch, readiness(flags));
        }
    }

    pub(super) fn report_due(&mut self, events: &mut Events<'_>) {
        while let Some((_, watch)) = self.due.pop_first() {
            events.push(watch, Interest::READABLE | Interest::WRITABLE);
        }
    }
}

/// The descriptor that a source stands for.
fn descriptor(source: Source) -> Result<RawFd> {
    source.0.try_into().map_err(|_| Error::from_errno(libc::EBADF))
}

const WAYS: [(Interest, EventFlags); 3] = [
    (Interest::READABLE, EventFlags::IN),
    (Interest::WRITABLE, EventFlags::OUT),
    (Interest::PRIORITY, EventFlags::PRI),
];

fn events_for(interest: Interest) -> EventFlags {
    WAYS.iter().filter(|(way, _)| interest.contains(*way)).map(|(_, flag)| *flag).collect()
}

fn readiness(events: EventFlags) -> Interest {
    if events.intersects(super::FAILED) {
        return Interest::all();
    }
    WAYS.iter().filter(|(_, flag)| events.contains(*flag)).map(|(way, _)| *way).collect()
}
