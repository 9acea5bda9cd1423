//! Opening files, and the calls on one that is open, other than reading and writing.

use std::cell::RefCell;
use std::fs::File;
use std::io::SeekFrom;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use cokern::Instant;
use cokern::machine::{FileId, FileKind, OpenFlags};
use cokern::net::Direction;
use libc::{EBADF, EINVAL, O_CREAT, O_EXCL, O_TRUNC};

use super::{Call, status};
use crate::state::activity::IN;
use crate::state::open_file::{Object, OpenFile};
use crate::state::overlay::{Entry, Place, real_error};
use crate::stop::{Result, Stop, fail, require};

/// The flags of `creat`.
pub(super) const CREATE: i32 = libc::O_WRONLY | O_CREAT | O_TRUNC;
/// The flags that an open file does not keep.
const ONLY_AT_OPEN: i32 = O_CREAT | O_EXCL | O_TRUNC | libc::O_NOCTTY;

pub(super) fn open(call: &Call<'_>, base: i32, path: u64, flags: i32, mode: u64) -> Result<u64> {
    let has = |flag| flags & flag == flag;
    let place = call.place(base, path, !has(libc::O_NOFOLLOW) && !has(O_CREAT | O_EXCL))?;
    let changes = flags & libc::O_ACCMODE != libc::O_RDONLY || has(O_TRUNC);
    call.process.free_descriptor(0)?;
    let object = match &place.entry {
        Entry::Missing if !has(O_CREAT) => return fail(libc::ENOENT),
        Entry::Missing if call.memory.read_string(path)?.ends_with(b"/") => {
            return fail(libc::EISDIR);
        }
        Entry::Missing => open_on_disk(call, &place, flags, mode)?,
        _ if has(O_CREAT | O_EXCL) => return fail(libc::EEXIST),
        _ if has(libc::O_TMPFILE) => return fail(libc::EOPNOTSUPP),
        entry if entry.is_directory() && (changes || has(O_CREAT)) => return fail(libc::EISDIR),
        entry if entry.is_directory() => {
            Object::Directory(RefCell::new(place.path), RefCell::default())
        }
        Entry::Link(_) => return fail(libc::ELOOP),
        _ if has(libc::O_DIRECTORY) => return fail(libc::ENOTDIR),
        Entry::Device(device) => Object::Device(*device),
        Entry::Descriptor(number) => {
            return call.process.install(call.process.file(*number)?, flags);
        }
        Entry::Real(_) if !changes => {
            Object::Real(File::open(&place.path).map_err(real_error)?, place.status()?)
        }
        Entry::Generated(text) if !changes => Object::Generated(text.clone(), place.status()?),
        _ => open_on_disk(call, &place, flags, mode)?,
    };
    call.process.open(object, flags & !ONLY_AT_OPEN)
}

/// The disk is asked for full access, since it has only the modes of `std`. The descriptor has its own.
fn open_on_disk(call: &Call<'_>, place: &Place, flags: i32, mode: u64) -> Result<Object> {
    let (disk, host, is_new) = (call.disk()?, &call.process.host, place.entry.is_missing());
    let mode = mode as u32 & 0o7777 & !call.process.umask.get();
    let mut options = OpenFlags::default();
    (options.read, options.write, options.mode) = (true, true, Some(mode));
    (options.create, options.create_new) = (is_new, is_new && flags & O_EXCL != 0);
    options.truncate = flags & O_TRUNC != 0;
    options.syncs_writes = flags & libc::O_DSYNC != 0;
    call.process.move_to_disk(place)?;
    let id = disk.open(call.cx, &place.path, &options, &call.wait())?;
    // Not among the options, since `std` refuses it beside `truncate`.
    host.set_append(id, flags & libc::O_APPEND != 0)?;
    Ok(Object::Disk(id, host.set_file_status(id, is_new.then_some(mode), None)?.number))
}

pub(super) fn seek(call: &Call<'_>) -> Result<u64> {
    let (file, distance) = (call.file(0)?, call.args[1] as i64);
    require(file.is_file(), libc::ESPIPE)?;
    let position = match call.int(2) {
        libc::SEEK_SET => SeekFrom::Start(call.args[1]),
        libc::SEEK_CUR => SeekFrom::Current(distance),
        libc::SEEK_END => SeekFrom::End(distance),
        // As on a file system that does not tell of holes.
        from @ (libc::SEEK_DATA | libc::SEEK_HOLE) => {
            let length = status::of_file(call, &file)?.length;
            require(call.args[1] < length, libc::ENXIO)?;
            SeekFrom::Start(if from == libc::SEEK_DATA { call.args[1] } else { length })
        }
        _ => return fail(EINVAL),
    };
    seek_file(call, &file, position)
}

pub(super) fn seek_file(call: &Call<'_>, file: &OpenFile, position: SeekFrom) -> Result<u64> {
    let (base, distance) = match (&file.object, position) {
        (Object::Disk(id, _), _) => return Ok(call.disk()?.seek(*id, position)?),
        (Object::Device(_), _) => return Ok(0),
        (_, SeekFrom::Start(offset)) => (0, offset as i64),
        (_, SeekFrom::Current(distance)) => (file.position.get(), distance),
        (_, SeekFrom::End(distance)) => (status::of_file(call, file)?.length, distance),
    };
    let position = base.checked_add_signed(distance).filter(|position| *position as i64 >= 0);
    position.inspect(|position| file.position.set(*position)).ok_or(Stop::Errno(EINVAL))
}

/// Opens what is at `path` on the disk for the length of `action`.
fn with_open(
    call: &Call<'_>,
    path: &Path,
    writes: bool,
    action: impl FnOnce(FileId) -> cokern::Result<()>,
) -> Result<u64> {
    let (disk, mut options) = (call.disk()?, OpenFlags::default());
    (options.read, options.write) = (true, writes);
    let id = disk.open(call.cx, path, &options, &call.wait())?;
    let outcome = action(id);
    disk.close(id);
    Ok(outcome.map(|()| 0)?)
}

fn sync_path(call: &Call<'_>, path: &Path) -> Result<u64> {
    let disk = call.disk()?;
    with_open(call, path, false, |id| disk.sync(call.cx, id, &call.wait()))
}

pub(super) fn sync(call: &Call<'_>) -> Result<u64> {
    match &call.file(0)?.object {
        Object::Disk(id, _) => Ok(call.disk()?.sync(call.cx, *id, &call.wait()).map(|()| 0)?),
        Object::Directory(path, _) => {
            let path = path.borrow().clone();
            if call.process.host.status(&path).is_ok() {
                sync_path(call, &path)?;
                // Linux's journalling file systems also keep the directory's own name. Redis relies on it.
                _ = call.process.host.sync_names(&path);
            }
            Ok(0)
        }
        Object::Real(..) | Object::Generated(..) => Ok(0),
        _ => fail(EINVAL),
    }
}

pub(super) fn sync_all(call: &Call<'_>) -> Result<u64> {
    let mut directories = vec![PathBuf::from("/")];
    while let Some(directory) = directories.pop() {
        for (name, kind) in call.disk()?.read_dir(call.cx, &directory, &call.wait())? {
            match kind {
                FileKind::Directory => directories.push(directory.join(name)),
                FileKind::File => _ = sync_path(call, &directory.join(name))?,
                _ => {}
            }
        }
        sync_path(call, &directory)?;
    }
    Ok(0)
}

pub(super) fn truncate(call: &Call<'_>) -> Result<u64> {
    let (place, disk) = (call.place(libc::AT_FDCWD, call.args[0], true)?.existing()?, call.disk()?);
    call.process.move_to_disk(&place)?;
    with_open(call, &place.path, true, |id| disk.set_len(call.cx, id, call.args[1], &call.wait()))
}

pub(super) fn truncate_open(call: &Call<'_>) -> Result<u64> {
    let file = call.file(0)?;
    let (Object::Disk(id, _), true) = (&file.object, file.allows(Direction::Write)) else {
        return fail(EINVAL);
    };
    Ok(call.disk()?.set_len(call.cx, *id, call.args[1], &call.wait()).map(|()| 0)?)
}

/// The disk reserves no space, so this only makes a file longer.
pub(super) fn allocate(call: &Call<'_>) -> Result<u64> {
    let (file, [_, _, start, length, ..]) = (call.file(0)?, call.args);
    require(start as i64 >= 0 && length as i64 > 0, EINVAL)?;
    require(file.allows(Direction::Write), EBADF)?;
    require(call.int(1) & !libc::FALLOC_FL_KEEP_SIZE == 0, libc::EOPNOTSUPP)?;
    let Object::Disk(id, _) = file.object else { return fail(libc::ENODEV) };
    if call.int(1) == 0 && status::of_file(call, &file)?.length < start + length {
        call.disk()?.set_len(call.cx, id, start + length, &call.wait())?;
    }
    Ok(0)
}

fn is_same_file(a: &Object, b: &Object) -> bool {
    match (a, b) {
        (Object::Disk(_, a), Object::Disk(_, b)) => a == b,
        (Object::Real(_, a), Object::Real(_, b)) => a.number == b.number,
        (Object::Directory(a, _), Object::Directory(b, _)) => a == b,
        _ => false,
    }
}

pub(super) fn lock(call: &Call<'_>) -> Result<u64> {
    let (file, wanted) = (call.file(0)?, call.int(1) & !libc::LOCK_NB);
    require([libc::LOCK_SH, libc::LOCK_EX, libc::LOCK_UN].contains(&wanted), EINVAL)?;
    if file.lock.replace(0) != 0 {
        file.activity.notify(Direction::Read);
        call.has_woken.set(true);
    }
    if wanted == libc::LOCK_UN {
        return Ok(0);
    }
    let conflicts = |other: &Rc<OpenFile>| {
        other.lock.get() != 0
            && [wanted, other.lock.get()].contains(&libc::LOCK_EX)
            && is_same_file(&file.object, &other.object)
    };
    let deadline = if call.int(1) == wanted { Instant::NEVER } else { Instant::ZERO };
    let granted = call.block(deadline, |watches| {
        let descriptors = call.process.descriptors.borrow();
        let holder = descriptors.iter().map(|(_, other)| other).find(|other| conflicts(other));
        holder.inspect(|holder| watches.add(&holder.activity, IN));
        Ok(holder.is_none().then(|| file.lock.set(wanted)))
    })?;
    require(granted.is_some(), libc::EWOULDBLOCK).map(|()| 0)
}
