//! One process's view of its host's disk, as an implementation of `Files`, with the disk's faults.

use std::cell::{Cell, OnceCell, RefCell, RefMut};
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::SeekFrom;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use cokern::kernel::Wait;
use cokern::machine::{FileId, FileKind, FileStatus, Files, OpenFlags};
use cokern::{Cx, Error, Result};

use super::Disk;
use super::file::FileRef;
use super::names;
use super::tree::Node;
use crate::simulation::choice::Kind;
use crate::simulation::clock::Clocks;
use crate::simulation::os_errors::{IO_ERROR, WRONG_MODE};
use crate::simulation::settings::{OUTAGES, outage};
use crate::simulation::world::World;

/// A slow call takes this, or up to `DELAYS - 1` doublings of it.
const SHORTEST_DELAY: Duration = Duration::from_micros(100);
const DELAYS: u64 = 16;

/// What a host keeps from one start to the next.
pub(crate) struct HostDevices {
    pub(crate) world: Rc<World>,
    pub(crate) host: usize,
    pub(crate) clocks: Clocks,
    /// Most hosts never use theirs.
    pub(crate) disk: OnceCell<Box<RefCell<Disk>>>,
}

impl HostDevices {
    pub(crate) fn disk(&self) -> RefMut<'_, Disk> {
        let mut disk = self.disk.get_or_init(Box::default).borrow_mut();
        disk.is_full = self.world.now.get() < disk.full_until;
        disk
    }

    pub(crate) fn system_time(&self) -> SystemTime {
        UNIX_EPOCH + self.clocks.wall(&self.world, self.host)
    }
}

pub(crate) struct OpenFiles {
    pub(crate) devices: Rc<HostDevices>,
    handles: RefCell<BTreeMap<FileId, Handle>>,
    opened: Cell<u64>,
    /// The process has died. Its tasks run on once the run is over, and must then change nothing.
    is_closed: Cell<bool>,
}

struct Handle {
    node: Node,
    flags: OpenFlags,
    position: u64,
    /// For reports on a directory. A file knows its own.
    opened_as: PathBuf,
}

impl Drop for Handle {
    fn drop(&mut self) {
        if let Node::File(file) = &self.node {
            file.borrow_mut().add_users(-1);
        }
    }
}

impl Handle {
    fn file(&self) -> Result<&FileRef> {
        match &self.node {
            Node::File(file) => Ok(file),
            Node::Directory(_) => Err(Error::IsADirectory),
        }
    }

    fn writable(&self) -> Option<&FileRef> {
        self.file().ok().filter(|_| self.flags.write || self.flags.append)
    }
}

/// What a call does to the disk, which decides the faults that it can meet.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Access {
    Read,
    Change,
    Sync,
}

impl OpenFiles {
    pub(crate) fn new(devices: Rc<HostDevices>) -> Self {
        Self {
            devices,
            handles: RefCell::default(),
            opened: Cell::new(0),
            is_closed: Cell::new(false),
        }
    }

    /// Closes them all, and refuses further calls.
    pub(crate) fn close_all(&self) {
        self.is_closed.set(true);
        self.handles.take();
    }

    pub(crate) fn set_status(
        &self,
        id: FileId,
        mode: Option<u32>,
        modified: Option<SystemTime>,
    ) -> Result<FileStatus> {
        let (mut disk, handle) = (self.devices.disk(), self.handle(id)?);
        disk.set_status(&handle.node, mode, modified);
        Ok(disk.status_of(&handle.node))
    }

    pub(crate) fn set_append(&self, id: FileId, appends: bool) -> Result<()> {
        self.handle(id).map(|mut handle| handle.flags.append = appends)
    }

    fn check_open(&self) -> Result<()> {
        if self.is_closed.get() { Err(Error::Cancelled) } else { Ok(()) }
    }

    fn handle(&self, id: FileId) -> Result<RefMut<'_, Handle>> {
        RefMut::filter_map(self.handles.borrow_mut(), |all| all.get_mut(&id)).or(Err(Error::Closed))
    }

    fn remark(&self, what: impl std::fmt::Display) {
        self.devices.world.journal(|journal| journal.remark(what));
    }

    fn note_fault(&self, what: impl std::fmt::Display) {
        self.remark(what);
        self.devices.world.hosts.borrow_mut().set_disk_fault(self.devices.host, true);
    }

    fn quote(&self, path: &Path) {
        self.devices.world.journal(|journal| journal.quote(names::shown(path)));
    }

    /// Makes a call, which always parks, as one on a real disk does. A slow one has its effect either
    /// at its start or at its end.
    fn call<T>(
        &self,
        cx: &Cx,
        wait: &Wait<'_>,
        access: Access,
        effect: impl FnOnce(&mut Disk) -> Result<T>,
    ) -> Result<T> {
        self.check_open()?;
        let (world, faults) = (&self.devices.world, self.devices.world.faults.get());
        let slow = world.fault(Kind::DiskLatency, faults.disk_latency, 2 * DELAYS);
        let delay = slow.map(|choice| SHORTEST_DELAY * (1 << ((choice - 1) % DELAYS)));
        let acts_last = access == Access::Read || slow.is_some_and(|choice| choice <= DELAYS);
        let take_time = |delay| {
            let wait = if access == Access::Read { *wait } else { wait.uncancellable() };
            cx.park_until(&wait.until(cx.now() + delay), || None::<()>)
        };
        delay.inspect(|delay| self.remark(format_args!("takes {delay:?}")));
        if delay.filter(|_| acts_last).map(take_time) == Some(Err(Error::Cancelled)) {
            return Err(Error::Cancelled);
        }
        if access != Access::Read && world.pauses(self.devices.host) {
            world.give_way(cx, wait);
        }
        self.check_open()?;
        let outcome = self.attempt(access, effect);
        outcome.as_ref().err().inspect(|error| world.journal(|journal| journal.failed(**error)));
        match delay.filter(|_| !acts_last) {
            Some(delay) => _ = take_time(delay),
            None => world.give_way(cx, wait),
        }
        self.check_open().and(outcome)
    }

    fn attempt<T>(&self, access: Access, effect: impl FnOnce(&mut Disk) -> Result<T>) -> Result<T> {
        let world = &self.devices.world;
        if access != Access::Read && world.dies_first(self.devices.host) {
            self.remark("not done");
            return Err(Error::Cancelled);
        }
        if access != Access::Sync
            && world.fault(Kind::IoError, world.faults.get().io_errors, 1).is_some()
        {
            self.note_fault("EIO");
            return Err(IO_ERROR);
        }
        effect(&mut self.devices.disk())
    }

    /// A call that changes the name `path`.
    fn change_name(
        &self,
        cx: &Cx,
        path: &Path,
        wait: &Wait<'_>,
        change: impl FnOnce(&mut Disk, SystemTime) -> Result<()>,
    ) -> Result<()> {
        self.quote(path);
        self.call(cx, wait, Access::Change, |disk| change(disk, self.devices.system_time()))
    }

    /// Perhaps fills the disk for a while. Returns how much of a write of `count` bytes still fits.
    fn may_fill_up(&self, disk: &mut Disk, count: usize) -> usize {
        let world = &self.devices.world;
        let Some(choice) = world.fault(Kind::FullDisk, world.faults.get().full_disks, 2 * OUTAGES)
        else {
            return count;
        };
        self.note_fault(format_args!("the disk is full for {:?}", outage(choice)));
        disk.full_until = disk.full_until.max(world.now.get() + outage(choice));
        if choice <= OUTAGES { 0 } else { count / 2 }
    }

    fn quote_file(&self, id: FileId) {
        self.devices.world.journal(|journal| {
            if let Ok(handle) = self.handle(id) {
                match handle.file() {
                    Ok(file) => journal.quote(&file.borrow().path),
                    Err(_) => journal.quote(names::shown(&handle.opened_as)),
                }
            }
        });
    }
}

impl Files for OpenFiles {
    fn open(&self, cx: &Cx, path: &Path, flags: &OpenFlags, wait: &Wait<'_>) -> Result<FileId> {
        let changes = flags.create || flags.create_new || flags.truncate;
        self.quote(path);
        self.call(cx, wait, if changes { Access::Change } else { Access::Read }, |disk| {
            let now = if changes { self.devices.system_time() } else { UNIX_EPOCH };
            let handle = Handle {
                node: disk.open(path, flags, now)?,
                flags: *flags,
                position: 0,
                opened_as: path.into(),
            };
            handle.file().iter().for_each(|file| file.borrow_mut().add_users(1));
            self.opened.update(|count| count + 1);
            self.handles.borrow_mut().insert(FileId(self.opened.get()), handle);
            Ok(FileId(self.opened.get()))
        })
    }

    fn close(&self, id: FileId) {
        self.handles.borrow_mut().remove(&id);
    }

    fn read(
        &self,
        cx: &Cx,
        id: FileId,
        buffer: &mut [u8],
        offset: Option<u64>,
        wait: &Wait<'_>,
    ) -> Result<usize> {
        self.quote_file(id);
        self.call(cx, wait, Access::Read, |_| {
            let handle = &mut *self.handle(id)?;
            let file = if handle.flags.read { handle.file() } else { Err(WRONG_MODE) }?;
            let start = checked_offset(offset.unwrap_or(handle.position))?;
            let count = file.borrow().contents.read(start, buffer);
            handle.position += offset.map_or(count as u64, |_| 0);
            self.devices.world.journal(|journal| journal.moved(&buffer[..count]));
            Ok(count)
        })
    }

    fn write(
        &self,
        cx: &Cx,
        id: FileId,
        data: &[u8],
        offset: Option<u64>,
        wait: &Wait<'_>,
    ) -> Result<usize> {
        self.quote_file(id);
        self.call(cx, wait, Access::Change, |disk| {
            let handle = &mut *self.handle(id)?;
            let (file, flags) = (Rc::clone(handle.writable().ok_or(WRONG_MODE)?), handle.flags);
            // Linux appends even where it is given an offset.
            let wanted = checked_offset(offset.unwrap_or(handle.position))?;
            let start = if flags.append { file.borrow().contents.len() } else { wanted };
            let count = match data.len() {
                0 => return Ok(0),
                all => Some(self.may_fill_up(disk, all)).filter(|count| *count > 0),
            };
            let data = &data[..count.ok_or(Error::StorageFull)?];
            let count = disk.write(&file, start, data, self.devices.system_time())?;
            handle.position = offset.map_or(start + count as u64, |_| handle.position);
            if flags.syncs_writes {
                file.borrow_mut().contents.sync_range(start, count);
            }
            self.devices.world.journal(|journal| journal.moved(&data[..count]));
            Ok(count)
        })
    }

    fn seek(&self, id: FileId, position: SeekFrom) -> Result<u64> {
        self.check_open()?;
        let handle = &mut *self.handle(id)?;
        let (base, distance) = match position {
            SeekFrom::Start(offset) => (offset, 0),
            SeekFrom::End(distance) => {
                (self.devices.disk().status_of(&handle.node).length, distance)
            }
            SeekFrom::Current(distance) => (handle.position, distance),
        };
        handle.position = checked_offset(base.checked_add_signed(distance).unwrap_or(u64::MAX))?;
        Ok(handle.position)
    }

    fn set_len(&self, cx: &Cx, id: FileId, length: u64, wait: &Wait<'_>) -> Result<()> {
        self.quote_file(id);
        self.devices.world.journal(|journal| journal.quote(length));
        self.call(cx, wait, Access::Change, |disk| {
            let handle = self.handle(id)?;
            let file = handle.writable().ok_or(Error::InvalidInput)?;
            disk.set_len(file, checked_offset(length)?, self.devices.system_time())
        })
    }

    fn sync(&self, cx: &Cx, id: FileId, wait: &Wait<'_>) -> Result<()> {
        self.quote_file(id);
        self.call(cx, wait, Access::Sync, |disk| {
            let world = &self.devices.world;
            let fails = world.fault(Kind::FailedSync, world.faults.get().failed_syncs, 1).is_some();
            match (&self.handle(id)?.node, fails) {
                (Node::File(file), false) => file.borrow_mut().contents.sync(),
                (Node::File(file), true) => file.borrow_mut().contents.fail_sync(),
                (Node::Directory(index), false) => disk.tree.sync(*index),
                (Node::Directory(_), true) => {}
            }
            if fails {
                self.note_fault("EIO");
                world.hosts.borrow_mut().set_failed_sync(self.devices.host, true);
                return Err(IO_ERROR);
            }
            Ok(())
        })
    }

    fn file_status(&self, cx: &Cx, id: FileId, wait: &Wait<'_>) -> Result<FileStatus> {
        self.quote_file(id);
        self.call(cx, wait, Access::Read, |disk| Ok(disk.status_of(&self.handle(id)?.node)))
    }

    fn status(&self, cx: &Cx, path: &Path, wait: &Wait<'_>) -> Result<FileStatus> {
        self.quote(path);
        self.call(cx, wait, Access::Read, |disk| Ok(disk.status_of(&disk.find(path)?)))
    }

    fn rename(&self, cx: &Cx, from: &Path, to: &Path, wait: &Wait<'_>) -> Result<()> {
        self.quote(from);
        self.change_name(cx, to, wait, |disk, now| disk.rename(from, to, now))
    }

    fn remove_file(&self, cx: &Cx, path: &Path, wait: &Wait<'_>) -> Result<()> {
        self.change_name(cx, path, wait, |disk, now| disk.remove(path, false, now))
    }

    fn create_dir(&self, cx: &Cx, path: &Path, wait: &Wait<'_>) -> Result<()> {
        self.change_name(cx, path, wait, |disk, now| disk.create_dir(path, now))
    }

    fn remove_dir(&self, cx: &Cx, path: &Path, wait: &Wait<'_>) -> Result<()> {
        self.change_name(cx, path, wait, |disk, now| disk.remove(path, true, now))
    }

    fn read_dir(&self, cx: &Cx, path: &Path, wait: &Wait<'_>) -> Result<Vec<(OsString, FileKind)>> {
        self.quote(path);
        self.call(cx, wait, Access::Read, |disk| {
            // A real disk promises no order. An odd choice reverses the list, and the rest rotates it.
            let mut entries = disk.list(path)?;
            let most = if entries.len() < 2 { 0 } else { 2 * entries.len() as u64 - 1 };
            let choice = self.devices.world.draw(Kind::Listing, most, |rng| rng.up_to(most));
            entries.rotate_left(choice as usize / 2);
            if choice % 2 == 1 {
                entries.reverse();
            }
            if choice > 0 {
                self.remark("not in order of name");
            }
            Ok(entries)
        })
    }
}

/// Linux's offsets are signed.
fn checked_offset(offset: u64) -> Result<u64> {
    i64::try_from(offset).map(|_| offset).or(Err(Error::InvalidInput))
}
