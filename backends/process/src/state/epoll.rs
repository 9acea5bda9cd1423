//! An `epoll` instance.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::{Rc, Weak};

use super::activity::{Events, Watches};
use super::open_file::{Object, OpenFile};
use super::process::{Process, Thread};
use crate::stop::{Result, fail};

/// A descriptor, and the serial number of the file that it stood for when it was added.
type Key = (i32, u64);

#[derive(Default)]
pub(crate) struct Epoll {
    entries: RefCell<BTreeMap<Key, Entry>>,
    reports: Cell<u64>,
}

struct Entry {
    /// An entry ends when the last descriptor of its file is closed.
    file: Weak<OpenFile>,
    events: Events,
    data: u64,
    /// The count of the file's changes when it was last reported.
    reported_change: Option<u64>,
    /// Those that have waited longest come first, so that none starves.
    reported_at: u64,
}

impl Entry {
    fn has(&self, flag: i32) -> bool {
        self.events & flag as Events != 0
    }
}

impl Epoll {
    /// As `epoll_ctl`.
    pub(crate) fn control(
        &self,
        operation: i32,
        number: i32,
        file: &Rc<OpenFile>,
        (events, data): (Events, u64),
    ) -> Result<()> {
        let (mut entries, key) = (self.entries.borrow_mut(), (number, file.serial));
        let (file, reported_at) = (Rc::downgrade(file), self.reports.get());
        match (operation, entries.contains_key(&key)) {
            (libc::EPOLL_CTL_ADD, false) | (libc::EPOLL_CTL_MOD, true) => entries
                .insert(key, Entry { file, events, data, reported_change: None, reported_at }),
            (libc::EPOLL_CTL_DEL, true) => entries.remove(&key),
            (libc::EPOLL_CTL_ADD, true) => return fail(libc::EEXIST),
            (libc::EPOLL_CTL_MOD | libc::EPOLL_CTL_DEL, false) => return fail(libc::ENOENT),
            _ => return fail(libc::EINVAL),
        };
        Ok(())
    }

    /// Whether it watches `other`, perhaps through further instances.
    pub(crate) fn reaches(&self, other: &Self) -> bool {
        let entries = self.entries.borrow();
        let mut files = entries.values().filter_map(|entry| entry.file.upgrade());
        std::ptr::eq(self, other)
            || files
                .any(|file| matches!(&file.object, Object::Epoll(inner) if inner.reaches(other)))
    }

    /// The entries that a wait would report, and their events.
    pub(crate) fn ready(
        &self,
        process: &Process,
        thread: &Thread,
        watches: &mut Watches,
    ) -> Result<Vec<(Key, Events)>> {
        let (mut entries, mut ready) = (self.entries.borrow_mut(), Vec::new());
        entries.retain(|_, entry| entry.file.strong_count() > 0);
        for (key, entry) in &*entries {
            let is_spent = entry.has(libc::EPOLLONESHOT) && entry.reported_change.is_some();
            let Some(file) = entry.file.upgrade().filter(|_| !is_spent) else { continue };
            let events = file.poll(process, thread, entry.events, watches)?;
            let is_old = entry.reported_change == Some(file.activity.count(entry.events));
            let is_nested = matches!(file.object, Object::Epoll(_));
            if events != 0 && !(entry.has(libc::EPOLLET) && is_old && !is_nested) {
                ready.push((*key, events));
            }
        }
        ready.sort_by_key(|(key, _)| entries[key].reported_at);
        Ok(ready)
    }

    /// Notes that a ready entry is reported, and returns its data.
    pub(crate) fn report(&self, key: Key) -> u64 {
        let mut entries = self.entries.borrow_mut();
        let entry = entries.get_mut(&key).expect("the entry is ready");
        self.reports.update(|count| count + 1);
        entry.reported_at = self.reports.get();
        entry.reported_change = entry.file.upgrade().map(|file| file.activity.count(entry.events));
        entry.data
    }
}
