//! The epoll instance's interest list.
//!
//! A user's descriptor can be closed, duplicated or replaced without our knowing. So each watch is
//! registered anew, one-shot and level-triggered. A registration that a closed descriptor leaves
//! behind fires at most once, and is ignored because its serial number is out of date.

#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::rc::Rc;

use cokern::poller::{Events, Interest, Source, Watch};
use cokern::{Error, Result};
use rustix::event::epoll::{self, EventFlags};
use rustix::io::Errno;

use super::key::Key;
use crate::driver::{PrivateFd, os};

/// What is known of one descriptor number.
#[derive(Debug, Default)]
struct Entry {
    watch: Option<Watch>,
    /// Incremented for each watch, and carried in its events.
    serial: u32,
    /// It is probably in the interest list, so try `EPOLL_CTL_MOD` before `EPOLL_CTL_ADD`.
    listed: bool,
    /// It is one of our own descriptors, registered edge-triggered.
    owned: bool,
    /// epoll takes a descriptor only once, so a watch on an `owned` one registers this duplicate.
    duplicate: Option<PrivateFd>,
}

#[derive(Debug)]
pub(super) struct Watches {
    epoll: Rc<PrivateFd>,
    entries: Vec<Entry>,
    active: usize,
    /// Watches that the next poll reports at once, such as those on regular files, which epoll
    /// refuses.
    due: BTreeMap<Source, Watch>,
}

fn borrow<'a>(fd: RawFd) -> BorrowedFd<'a> {
    // SAFETY: it is not -1. It goes only to calls that leave the file as it is, and that fail if it
    // is not open.
    unsafe { BorrowedFd::borrow_raw(fd) }
}

impl Watches {
    pub(super) fn new(epoll: Rc<PrivateFd>) -> Self {
        Self { epoll, entries: Vec::new(), active: 0, due: BTreeMap::new() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.active == 0
    }

    pub(super) fn has_due(&self) -> bool {
        !self.due.is_empty()
    }

    /// Grows the table, so call it only for a descriptor known to be open: a huge invalid number
    /// would exhaust memory.
    fn entry(&mut self, fd: RawFd) -> &mut Entry {
        let index = fd as usize;
        if index >= self.entries.len() {
            self.entries.resize_with(index + 1, Entry::default);
        }
        &mut self.entries[index]
    }

    /// Adds or modifies a registration. `listed` says which to try first.
    fn list(
        &self,
        fd: BorrowedFd<'_>,
        key: Key,
        events: EventFlags,
        listed: bool,
    ) -> Result<(), Errno> {
        let call = |listed| {
            self.epoll.with(|set| match listed {
                true => epoll::modify(set, fd, key.into(), events),
                false => epoll::add(set, fd, key.into(), events),
            })
        };
        match call(listed) {
            Err(Errno::NOENT | Errno::EXIST) => call(!listed),
            outcome => outcome,
        }
    }

    /// Removes a registration. There may be none, and `fd` may have been closed.
    fn unlist(&self, fd: BorrowedFd<'_>) {
        let _ = self.epoll.with(|set| epoll::delete(set, fd));
    }

    /// Registers one of our own descriptors, edge-triggered, until
    /// [`remove_owned`](Self::remove_owned).
    pub(super) fn add_owned(
        &mut self,
        fd: BorrowedFd<'_>,
        key: Key,
        events: EventFlags,
    ) -> Result<()> {
        self.list(fd, key, events | EventFlags::ET, false).map_err(os)?;
        let entry = self.entry(fd.as_raw_fd());
        (entry.owned, entry.listed) = (true, false);
        // That replaced any watch on it. Report the watch spuriously, so that its tasks watch
        // again.
        if let Some(watch) = self.end(fd.as_raw_fd()) {
            self.due.insert(watch.source(), watch);
        }
        Ok(())
    }

    pub(super) fn remove_owned(&mut self, fd: BorrowedFd<'_>) {
        self.forget_owned(fd);
        self.unlist(fd);
    }

    /// As [`remove_owned`](Self::remove_owned), for one that leaves the list by being closed.
    pub(super) fn forget_owned(&mut self, fd: BorrowedFd<'_>) {
        self.entry(fd.as_raw_fd()).owned = false;
    }

    pub(super) fn watch(&mut self, watch: Watch) -> Result<()> {
        let fd = descriptor(watch.source())?;
        let blank = Entry::default();
        let known = self.entries.get(fd as usize).unwrap_or(&blank);
        let serial = known.serial.wrapping_add(1);
        let duplicate =
            known.owned.then(|| PrivateFd::new(borrow(fd).try_clone_to_owned()?)).transpose()?;
        let target = duplicate.as_ref().map_or(borrow(fd), AsFd::as_fd);
        let events = events_for(watch.interest());
        let listed =
            self.list(target, Key::Watch(fd, serial), events | EventFlags::ONESHOT, known.listed);
        if listed != Err(Errno::PERM) {
            listed.map_err(os)?;
        }
        self.end(fd);
        let entry = self.entry(fd);
        (entry.serial, entry.listed) = (serial, listed.is_ok() && duplicate.is_none());
        if listed.is_ok() {
            (entry.watch, entry.duplicate) = (Some(watch), duplicate);
            self.active += 1;
        } else if watch.interest() != Interest::PRIORITY {
            self.due.insert(watch.source(), watch);
        }
        Ok(())
    }

    pub(super) fn unwatch(&mut self, source: Source) {
        let Ok(fd) = descriptor(source) else { return };
        if self.end(fd).is_some() && std::mem::take(&mut self.entry(fd).listed) {
            self.unlist(borrow(fd));
        }
    }

    /// Removes the watch on `fd`, and returns it if it was registered with epoll.
    fn end(&mut self, fd: RawFd) -> Option<Watch> {
        self.due.remove(&Source(fd as u64));
        let entry = self.entries.get_mut(fd as usize)?;
        let (watch, duplicate) = (entry.watch.take(), entry.duplicate.take());
        if let Some(duplicate) = duplicate {
            self.unlist(duplicate.as_fd());
        }
        watch.inspect(|_| self.active -= 1)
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

const INTEREST_FLAGS: [(Interest, EventFlags); 3] = [
    (Interest::READABLE, EventFlags::IN),
    (Interest::WRITABLE, EventFlags::OUT),
    (Interest::PRIORITY, EventFlags::PRI),
];

fn events_for(interest: Interest) -> EventFlags {
    INTEREST_FLAGS
        .iter()
        .filter(|(way, _)| interest.contains(*way))
        .map(|(_, flag)| *flag)
        .collect()
}

fn readiness(events: EventFlags) -> Interest {
    if events.intersects(super::FAILED) {
        return Interest::all();
    }
    INTEREST_FLAGS.iter().filter(|(_, flag)| events.contains(*flag)).map(|(way, _)| *way).collect()
}
