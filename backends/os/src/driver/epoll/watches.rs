//! The epoll instance's interest list.
//!
//! A user's descriptor can be closed, duplicated or replaced without our knowing. So each watch is
//! registered anew, one-shot and level-triggered. A registration that a closed descriptor leaves
//! behind fires at most once, and is ignored because its serial number is out of date.
//! The exception is a watch with a [`Hint`].

#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::mem;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::sync::Arc;

use cokern::poller::{Events, Interest, Source, Watch};
use cokern::{Error, Result};
use rustix::event::epoll::EventFlags;
use rustix::io::Errno;

use super::EXCEPTIONS;
use super::drained::{Hint, Standing};
use super::instance::{Instance, Place};
use super::key::Key;
use crate::driver::{NumberLock, PrivateFd, os};

/// What is known of one descriptor number.
#[derive(Debug, Default)]
struct Entry {
    watch: Option<Watch>,
    /// Incremented for each watch, and carried in its events.
    serial: u32,
    /// Where its last watch waited. It is probably still in the interest list, if it was there.
    place: Place,
    /// The registration outlasts a watch, because that had a [`Hint`].
    standing: Option<Standing>,
    /// It is one of our own sockets, registered edge-triggered.
    owned: bool,
    /// epoll takes a descriptor only once, so a watch on an `owned` one registers this duplicate.
    duplicate: Option<PrivateFd>,
    /// A [`PrivateFd`] has been registered under this number, and may have it still. A task whose
    /// descriptor was closed can name it until it wakes, and must not disturb that registration.
    was_private: bool,
}

#[derive(Debug)]
pub(super) struct Watches {
    epoll: Arc<Instance>,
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
    pub(super) fn new(epoll: Arc<Instance>) -> Self {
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

    /// Adds or modifies the registration of a user's descriptor. `listed` says which to try first.
    fn list(
        &self,
        fd: BorrowedFd<'_>,
        key: Key,
        events: EventFlags,
        listed: bool,
    ) -> Result<Place, Errno> {
        let call = |listed| match listed {
            true => self.epoll.modify(fd, key, events).map(|()| Place::InterestList),
            false => self.epoll.add_watched(fd, key, events),
        };
        match call(listed) {
            Err(Errno::NOENT | Errno::EXIST) => call(!listed),
            outcome => outcome,
        }
    }

    /// Registers `fd` for good, edge-triggered.
    pub(super) fn add_private(&mut self, fd: &PrivateFd, key: Key) -> Result<()> {
        let lock = NumberLock::take();
        let fd = self.number_to_register(fd, &lock);
        self.epoll.add(fd, key, EventFlags::IN | EventFlags::ET).map_err(os)
    }

    fn number_to_register<'a>(&mut self, fd: &'a PrivateFd, lock: &NumberLock) -> BorrowedFd<'a> {
        let fd = fd.for_registration(lock);
        self.entry(fd.as_raw_fd()).was_private = true;
        fd
    }

    /// Registers one of our own sockets, edge-triggered, until [`remove_owned`](Self::remove_owned).
    pub(super) fn add_owned(
        &mut self,
        fd: BorrowedFd<'_>,
        key: Key,
        events: EventFlags,
    ) -> Result<()> {
        if self.entries.get(fd.as_raw_fd() as usize).is_some_and(|entry| entry.serial != 0) {
            self.epoll.forget_watched(fd.as_raw_fd());
        }
        match self.epoll.add(fd, key, events | EventFlags::ET) {
            Err(Errno::EXIST) => self.epoll.modify(fd, key, events | EventFlags::ET),
            outcome => outcome,
        }
        .map_err(os)?;
        // That replaced any watch on it. Report the watch spuriously, so that its tasks watch
        // again.
        if let Some(watch) = self.end(fd.as_raw_fd()) {
            self.due.insert(watch.source(), watch);
        }
        let entry = self.entry(fd.as_raw_fd());
        (entry.owned, entry.place, entry.standing) = (true, Place::Nowhere, None);
        Ok(())
    }

    pub(super) fn remove_owned(&mut self, fd: BorrowedFd<'_>) {
        self.forget_owned(fd);
        self.epoll.delete(fd);
    }

    /// As [`remove_owned`](Self::remove_owned), for one that leaves the list by being closed.
    pub(super) fn forget_owned(&mut self, fd: BorrowedFd<'_>) {
        self.entry(fd.as_raw_fd()).owned = false;
    }

    pub(super) fn watch(&mut self, watch: Watch) -> Result<()> {
        let fd = descriptor(watch.source())?;
        let hint = Hint::take(fd).filter(|_| watch.interest() == Interest::READABLE);
        let known = self.entries.get(fd as usize).and_then(|entry| entry.standing);
        match hint.map(|hint| (hint, known.filter(|known| known.series == hint.series))) {
            None => self.register(fd, watch, None),
            Some((Hint { series, .. }, None)) => {
                let standing = Standing { series, missed_edge: false, had_exception: false };
                self.register(fd, watch, Some(standing))
            }
            Some((_, Some(standing))) if standing.had_exception => {
                self.register(fd, watch, Some(standing))
            }
            Some((hint, Some(standing))) => {
                self.end(fd);
                self.entry(fd).standing = Some(Standing { missed_edge: false, ..standing });
                if standing.missed_edge && !hint.is_empty {
                    self.due.insert(watch.source(), watch);
                } else {
                    self.entry(fd).watch = Some(watch);
                    self.active += 1;
                }
                Ok(())
            }
        }
    }

    /// Starts a watch with a system call, which also reports what is there already.
    fn register(&mut self, fd: RawFd, watch: Watch, standing: Option<Standing>) -> Result<()> {
        let blank = Entry::default();
        let &Entry { serial, place, owned, was_private, .. } =
            self.entries.get(fd as usize).unwrap_or(&blank);
        let (serial, lock) =
            (serial.wrapping_add(1), (owned || was_private).then(NumberLock::take));
        if was_private && PrivateFd::is_registered(fd) {
            return Err(os(Errno::BADF));
        }
        let open = || Ok(borrow(fd).try_clone_to_owned()?);
        let duplicate = owned.then(|| PrivateFd::open(open)).transpose()?;
        let target = duplicate.as_ref().zip(lock.as_ref());
        let target = target.map_or(borrow(fd), |(own, lock)| self.number_to_register(own, lock));
        let standing = standing.filter(|_| duplicate.is_none());
        let events = match standing {
            Some(Standing { had_exception: false, .. }) => {
                EventFlags::IN | EXCEPTIONS | EventFlags::ET
            }
            _ => events_for(watch.interest()) | EventFlags::ONESHOT,
        };
        let listed = place == Place::InterestList && duplicate.is_none();
        let place = match self.list(target, Key::Watch(fd, serial), events, listed) {
            Err(Errno::PERM) => Place::Nowhere,
            outcome => outcome.map_err(os)?,
        };
        if place == Place::PollThread {
            // The thread has replaced its earlier watch, so `end` must not remove the new one.
            self.entry(fd).place = Place::Nowhere;
        }
        self.end(fd);
        let entry = self.entry(fd);
        (entry.serial, entry.place) = (serial, place);
        entry.standing = standing.filter(|_| place == Place::InterestList);
        if place != Place::Nowhere {
            (entry.watch, entry.duplicate) = (Some(watch), duplicate);
            self.active += 1;
        } else if watch.interest() != Interest::PRIORITY {
            self.due.insert(watch.source(), watch);
        }
        Ok(())
    }

    pub(super) fn unwatch(&mut self, source: Source) {
        let Ok(fd) = descriptor(source) else { return };
        if self.end(fd).is_some() {
            self.unregister(fd);
        }
    }

    fn unregister(&mut self, fd: RawFd) {
        let entry = self.entry(fd);
        entry.standing = None;
        let lock = entry.was_private.then(NumberLock::take);
        if mem::take(&mut entry.place) == Place::InterestList
            && !(lock.is_some() && PrivateFd::is_registered(fd))
        {
            self.epoll.delete(borrow(fd));
        }
    }

    /// Removes the watch on `fd`, and returns it if it was registered with epoll.
    fn end(&mut self, fd: RawFd) -> Option<Watch> {
        self.due.remove(&Source(fd as u64));
        let entry = self.entries.get_mut(fd as usize)?;
        let (watch, duplicate) = (entry.watch.take(), entry.duplicate.take());
        if watch.is_some() && entry.place == Place::PollThread {
            self.epoll.unwatch_on_thread(fd);
        }
        if let Some(duplicate) = duplicate {
            entry.place = Place::Nowhere;
            duplicate.with(|fd| self.epoll.delete(fd));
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
        let entry = self.entry(fd);
        if entry.serial != serial {
            return;
        }
        if let Some(standing) = &mut entry.standing {
            standing.had_exception |= flags.intersects(EXCEPTIONS);
            // At the second edge that nobody waits for, the registration costs more than it saves.
            if entry.watch.is_none() && mem::replace(&mut standing.missed_edge, true) {
                self.unregister(fd);
            }
        }
        self.finish(fd, flags, events);
    }

    /// Reports the watch that is registered for `fd`, if there is one. One that is due stays so.
    fn finish(&mut self, fd: RawFd, flags: EventFlags, events: &mut Events<'_>) {
        if self.entry(fd).watch.is_some()
            && let Some(watch) = self.end(fd)
        {
            events.push(watch, readiness(flags));
        }
    }

    /// Passes on the reports of the poll thread.
    #[cold]
    pub(super) fn report_polled(&mut self, events: &mut Events<'_>) {
        for (fd, flags) in self.epoll.take_reports() {
            self.finish(fd, flags, events);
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
