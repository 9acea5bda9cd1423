//! Watches on descriptors.
//!
//! Each is a repeating poll, which is cancelled once it has reported. A one-shot poll would not do:
//! io_uring ends it when the peer half-closes, whatever it asks for, and a writer would spin.

use std::collections::HashMap;
use std::os::fd::RawFd;

use cokern::Result;
use cokern::poller::{Events, Interest, Source, Watch};
use cokern_linux::driver::{check_open, descriptor, events_for, readiness};

use crate::key::Key;
use crate::ring::Ring;

#[derive(Default)]
pub(crate) struct Watches {
    running: HashMap<RawFd, (Watch, u32)>,
    last_serial: u32,
    /// Completions are also reaped outside a poll, so reports wait here for the next.
    due: Vec<(Watch, Interest)>,
}

impl Watches {
    pub(crate) fn has_due(&self) -> bool {
        !self.due.is_empty()
    }

    pub(crate) fn report(&mut self, events: &mut Events<'_>) {
        self.due.drain(..).for_each(|(watch, ready)| events.push(watch, ready));
    }
}

impl Ring {
    pub(crate) fn watch(&self, watch: Watch) -> Result<()> {
        let fd = descriptor(watch.source())?;
        // The ring would say so too late for the caller to hear.
        check_open(fd)?;
        self.unwatch(watch.source())?;
        let mut watches = self.watches.borrow_mut();
        let serial = (watches.last_serial + 1) % (1 << 30);
        watches.last_serial = serial;
        watches.running.insert(fd, (watch, serial));
        drop(watches);
        let mut events = events_for(watch.interest());
        if watch.interest().contains(Interest::PRIORITY) {
            // io_uring ignores `POLLPRI` in a socket's wake, which also has this.
            events |= libc::POLLRDBAND as u32;
        }
        self.poll_edges(fd, events, Key::Watch(fd, serial))
    }

    pub(crate) fn unwatch(&self, source: Source) -> Result<()> {
        let fd = descriptor(source)?;
        let mut watches = self.watches.borrow_mut();
        watches.due.retain(|(watch, _)| watch.source() != source);
        let ended = watches.running.remove(&fd);
        drop(watches);
        ended.map_or(Ok(()), |(_, serial)| self.cancel(Key::Watch(fd, serial)))
    }

    pub(crate) fn watch_completed(
        &self,
        fd: RawFd,
        serial: u32,
        result: i32,
        lasts: bool,
    ) -> Result<()> {
        let mut watches = self.watches.borrow_mut();
        if let Some(&(watch, _)) = watches.running.get(&fd).filter(|running| running.1 == serial) {
            // The ring refuses to wait for what a file never has. A report would make the task spin.
            if result == -libc::EINVAL && watch.interest() == Interest::PRIORITY {
                return Ok(());
            }
            let ready = u32::try_from(result).map_or(Interest::all(), readiness);
            if lasts && !ready.intersects(watch.interest()) {
                return Ok(());
            }
            watches.running.remove(&fd);
            watches.due.push((watch, ready));
        }
        drop(watches);
        if lasts { self.cancel(Key::Watch(fd, serial)) } else { Ok(()) }
    }
}
