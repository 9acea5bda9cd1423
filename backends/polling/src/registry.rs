//! Which sources the system's poller knows of, and the watch on each.
//!
//! Our own sockets stay registered until they are closed, so that a watch costs one system call. Any other
//! source may be closed without our knowing, so it is registered only while it is watched.

#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::mem;
#[cfg(unix)]
use std::os::fd::{BorrowedFd as Borrowed, RawFd as Raw};
#[cfg(windows)]
use std::os::windows::io::{BorrowedSocket as Borrowed, RawSocket as Raw};
use std::rc::Rc;

use cokern::Result;
use cokern::poller::{Events, Interest, Source, Watch};
use cokern_os::backend::WatchedSockets;
use polling::{Event, Poller};

/// kqueue has no filter for a hang-up or for urgent data. It shows both only to a watch for reading.
const IS_KQUEUE: bool = cfg!(all(unix, not(any(target_os = "linux", target_os = "android"))));

#[derive(Default)]
struct Entry {
    watch: Option<Watch>,
    is_registered: bool,
    /// What the batch that is being reported says of it.
    ready: Interest,
}

pub(crate) struct Registry {
    /// By source. Every system gives out low numbers first.
    entries: Vec<Entry>,
    /// How many entries have a watch.
    watched: usize,
    /// Watches that the next poll reports at once: those on regular files, which epoll refuses.
    due: BTreeMap<Source, Watch>,
    sockets: Rc<WatchedSockets>,
}

/// A source as an index, and as what the system's calls take. One that is out of range gets a number that
/// is never open, so the system refuses it like any other such.
fn identify<'a>(source: Source) -> (usize, Raw, Borrowed<'a>) {
    let number = i32::try_from(source.0).unwrap_or(i32::MAX);
    // SAFETY: it is not -1. It goes only to calls that leave its file as it is, and that fail if it is not
    // open.
    (number as usize, number as Raw, unsafe { Borrowed::borrow_raw(number as Raw) })
}

fn event_for(key: usize, interest: Interest) -> Event {
    let reads =
        interest.contains(Interest::READABLE) || IS_KQUEUE && interest.contains(Interest::PRIORITY);
    let mut event = Event::new(key, reads, interest.contains(Interest::WRITABLE)).with_interrupt();
    event.set_priority(interest.contains(Interest::PRIORITY));
    event
}

fn readiness(event: Event) -> Interest {
    // One event of kqueue is for one direction, unless it is the end of the file.
    let has_ended = IS_KQUEUE && event.readable && event.writable;
    if has_ended || event.is_interrupt() || event.is_err() == Some(true) {
        return Interest::all();
    }
    let mut ready = Interest::empty();
    ready.set(Interest::READABLE, event.readable);
    ready.set(Interest::WRITABLE, event.writable);
    ready.set(Interest::PRIORITY, event.is_priority());
    ready
}

impl Registry {
    pub(crate) fn new(sockets: Rc<WatchedSockets>) -> Self {
        Self { entries: Vec::new(), watched: 0, due: BTreeMap::new(), sockets }
    }

    pub(crate) fn is_watching(&self) -> bool {
        self.watched > 0
    }

    pub(crate) fn watch(&mut self, poller: &Poller, watch: Watch) -> Result<()> {
        let (index, raw, borrowed) = identify(watch.source());
        let event = event_for(index, watch.interest());
        // SAFETY: `polling` keeps only the number, and passes it to calls as `identify` describes.
        let add = || unsafe { poller.add(raw, event) };
        let modify = || poller.modify(borrowed, event);
        let is_registered = self.entries.get(index).is_some_and(|entry| entry.is_registered);
        // A source that was closed during its watch leaves either side with the wrong idea.
        let registered =
            if is_registered { modify() } else { add() }.or_else(|error| match error.kind() {
                ErrorKind::NotFound => add(),
                ErrorKind::AlreadyExists => modify(),
                _ => Err(error),
            });
        if cfg!(unix)
            && registered.as_ref().is_err_and(|error| error.kind() == ErrorKind::PermissionDenied)
        {
            self.unwatch(poller, watch.source());
            self.due.extend(
                (watch.interest() != Interest::PRIORITY).then_some((watch.source(), watch)),
            );
            return Ok(());
        }
        registered?;
        self.due.remove(&watch.source());
        // Only now is the number known to be open. A huge invalid one would exhaust memory.
        if self.entries.len() <= index {
            self.entries.resize_with(index + 1, Entry::default);
        }
        let entry = &mut self.entries[index];
        entry.is_registered = true;
        self.watched += usize::from(entry.watch.replace(watch).is_none());
        Ok(())
    }

    pub(crate) fn unwatch(&mut self, poller: &Poller, source: Source) {
        self.due.remove(&source);
        self.end(poller, source);
    }

    /// Takes the watch on `source`. A socket of ours may stay armed, and its late event finds no watch.
    fn end(&mut self, poller: &Poller, source: Source) -> Option<Watch> {
        let (index, _, borrowed) = identify(source);
        let entry = self.entries.get_mut(index)?;
        if !self.sockets.holds(source) && mem::take(&mut entry.is_registered) {
            // It fails if the source has been closed.
            let _ = poller.delete(borrowed);
        }
        entry.watch.take().inspect(|_| self.watched -= 1)
    }

    /// Removes every source, and returns a bound on how many there have been.
    #[cfg(windows)]
    pub(crate) fn clear(&mut self, poller: &Poller) -> usize {
        let entries = mem::take(&mut self.entries);
        for (index, _) in entries.iter().enumerate().filter(|(_, entry)| entry.is_registered) {
            let _ = poller.delete(identify(Source(index as u64)).2);
        }
        entries.len()
    }

    /// Reports the watches that need no event, and returns whether there were any.
    pub(crate) fn report_due(&mut self, events: &mut Events<'_>) -> bool {
        let any = !self.due.is_empty();
        while let Some((_, watch)) = self.due.pop_first() {
            events.push(watch, Interest::READABLE | Interest::WRITABLE);
        }
        any
    }

    pub(crate) fn report(
        &mut self,
        poller: &Poller,
        batch: &polling::Events,
        events: &mut Events<'_>,
    ) {
        // kqueue has an event for each direction, and a watch is reported once.
        for event in batch.iter() {
            self.entries[event.key].ready |= readiness(event);
        }
        for event in batch.iter() {
            let ready = mem::take(&mut self.entries[event.key].ready);
            if let Some(watch) = self.end(poller, Source(event.key as u64)) {
                events.push(watch, ready);
            }
        }
    }
}
