//! A host's disk.
//!
//! Readers see every write at once, and a killed process loses nothing that it has written. A power
//! cut keeps what was synced, and chooses for the rest.

mod contents;
mod file;
mod interface;
mod names;
mod paths;
mod status;
mod tree;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::{Rc, Weak};
use std::time::{SystemTime, UNIX_EPOCH};

use cokern::machine::FileKind;
use cokern::{Error, Instant, Result};

use super::world::{By, World};
use crate::simulation::os_errors::FILE_TOO_LARGE;
use contents::{Contents, Fate, SECTOR};
use file::{About, File, FileRef};
pub(crate) use interface::{HostDevices, OpenFiles};
use tree::Tree;

/// It is held in memory, so a program that writes without end has to be stopped.
const DEFAULT_SIZE: u64 = 1 << 30;
/// As on ext4.
const LONGEST_FILE: u64 = 16 << 40;

pub(crate) struct Disk {
    tree: Tree,
    /// The files that may not be synced, by number.
    changed: BTreeMap<u64, Weak<RefCell<File>>>,
    last_number: u64,
    /// In sectors.
    size: u64,
    used: Rc<Cell<u64>>,
    /// Until then, a random fault has it full.
    full_until: Instant,
    /// Whether it is, as of the call in progress.
    is_full: bool,
}

impl Default for Disk {
    fn default() -> Self {
        let (kind, time) = (FileKind::Directory, UNIX_EPOCH);
        Self {
            tree: Tree::new(About { kind, number: 1, mode: 0o755, created: time, modified: time }),
            changed: BTreeMap::new(),
            last_number: 1,
            size: DEFAULT_SIZE / SECTOR,
            used: Rc::default(),
            full_until: Instant::ZERO,
            is_full: false,
        }
    }
}

impl Disk {
    pub(crate) fn set_size(&mut self, bytes: u64) {
        self.size = bytes / SECTOR;
    }

    /// Its size, and how much of that is free, in bytes.
    pub(crate) fn space(&self) -> [u64; 2] {
        [self.size * SECTOR, self.room() * SECTOR]
    }

    pub(crate) fn end_outage(&mut self) {
        (self.full_until, self.is_full) = (Instant::ZERO, false);
    }

    /// The sectors that are free.
    fn room(&self) -> u64 {
        if self.is_full { 0 } else { self.size.saturating_sub(self.used.get()) }
    }

    fn new_about(&mut self, kind: FileKind, mode: u32, now: SystemTime) -> Result<About> {
        if self.is_full {
            return Err(Error::StorageFull);
        }
        self.last_number += 1;
        Ok(About { kind, number: self.last_number, mode, created: now, modified: now })
    }

    fn change<T>(
        &mut self,
        file: &FileRef,
        now: SystemTime,
        change: impl FnOnce(&mut Contents) -> T,
    ) -> T {
        let changed = &mut *file.borrow_mut();
        self.changed.entry(changed.about.number).or_insert_with(|| Rc::downgrade(file));
        let outcome = change(&mut changed.contents);
        changed.about.modified = now;
        changed.charge();
        outcome
    }

    /// `data` is not empty.
    fn write(
        &mut self,
        file: &FileRef,
        offset: u64,
        data: &[u8],
        now: SystemTime,
    ) -> Result<usize> {
        if offset.saturating_add(data.len() as u64) > LONGEST_FILE {
            return Err(FILE_TOO_LARGE);
        }
        let room = self.room();
        let count = self.change(file, now, |contents| contents.write(offset, data, room));
        if count == 0 { Err(Error::StorageFull) } else { Ok(count) }
    }

    fn set_len(&mut self, file: &FileRef, length: u64, now: SystemTime) -> Result<()> {
        if length > LONGEST_FILE {
            return Err(FILE_TOO_LARGE);
        }
        self.change(file, now, |contents| contents.set_len(length));
        Ok(())
    }

    /// Chooses what is left of all that was not synced, and records it. No file is open.
    pub(crate) fn cut_power(&mut self, world: &World, host: usize) {
        world.hosts.borrow_mut().set_failed_sync(host, false);
        let report =
            |verb, what: &str| world.event(verb, By::Host(host, "disk"), |step| step.quote(what));
        self.tree.cut_power(world, |what, is_kept| {
            report(if is_kept { "keeps" } else { "loses" }, what)
        });
        for file in std::mem::take(&mut self.changed).values().filter_map(Weak::upgrade) {
            let file = &mut *file.borrow_mut();
            if !file.is_used() || file.contents.is_synced() {
                continue;
            }
            let before = file.contents.len();
            let verb = match file.contents.cut_power(world) {
                Fate::Lost => "loses",
                Fate::Kept => "keeps",
                Fate::Torn => "tears",
            };
            file.charge();
            let (path, after) = (&file.path, file.contents.len());
            report(verb, &format!("the unsynced part of {path}: {before} bytes become {after}"));
        }
    }
}
