//! What is known of a file, and changing that. Every file belongs to the program's user.

use std::rc::Rc;
use std::time::Duration;

use libc::{AT_EMPTY_PATH, AT_FDCWD, AT_SYMLINK_NOFOLLOW, EPERM, S_IFDIR, S_IFMT};

use super::{Call, clocks};
use crate::state::open_file::{Object, OpenFile};
use crate::state::overlay::{Entry, Place, Status};
use crate::state::process::USER;
use crate::stop::{Result, fail, require};

const BLOCK: u64 = 4096;
const SECTOR: u64 = 512;

/// What a call names.
enum Target {
    Open(Rc<OpenFile>),
    Named(Place),
}

/// Without a `path`, it is the descriptor `base` itself.
fn target(call: &Call<'_>, base: i32, path: Option<u64>, flags: i32) -> Result<Target> {
    let is_empty = |path| Result::Ok(path == 0 || call.memory.read::<u8>(path)? == 0);
    let place = match path {
        Some(path) if flags & AT_EMPTY_PATH == 0 || !is_empty(path)? => {
            call.place(base, path, flags & AT_SYMLINK_NOFOLLOW == 0)?
        }
        Some(_) if base == AT_FDCWD => call.process.place_of(&call.process.directory.borrow())?,
        _ => return call.process.file(base).map(Target::Open),
    };
    match place.entry {
        Entry::Descriptor(number) => call.process.file(number).map(Target::Open),
        _ => place.existing().map(Target::Named),
    }
}

pub(super) fn of_file(call: &Call<'_>, file: &OpenFile) -> Result<Status> {
    let unnamed = |mode| Ok(Status { mode, device: 3, number: file.serial, ..Status::default() });
    match &file.object {
        Object::Disk(id, _) => Ok(call.disk()?.file_status(call.cx, *id, &call.wait())?.into()),
        Object::Real(_, status) | Object::Generated(_, status) => Ok(*status),
        // It stays a directory when it has been removed.
        Object::Directory(path, _) => {
            call.process.place_of(&path.borrow()).and_then(|it| it.status()).or(unnamed(S_IFDIR))
        }
        Object::Device(_) => unnamed(libc::S_IFCHR | 0o666),
        Object::Output(_) | Object::Pipe(_) => unnamed(libc::S_IFIFO | 0o600),
        Object::Socket(_) => unnamed(libc::S_IFSOCK | 0o777),
        _ => unnamed(0o600),
    }
}

fn status_at(call: &Call<'_>, base: i32, path: u64, flags: i32) -> Result<Status> {
    match target(call, base, Some(path), flags)? {
        Target::Open(file) => of_file(call, &file),
        Target::Named(Place { path, entry: entry @ Entry::Disk(_), .. })
            if !entry.is_directory() =>
        {
            Ok(call.disk()?.status(call.cx, &path, &call.wait())?.into())
        }
        Target::Named(place) => place.status(),
    }
}

fn write_stat(call: &Call<'_>, address: u64, status: Status) -> Result<u64> {
    let Status { mode, device, number, length, modified } = status;
    let (user, [seconds, nanos]) = (u64::from(USER), clocks::encode(modified, clocks::NANOSECOND));
    let (mode_and_user, sectors) = (u64::from(mode) | user << 32, length.div_ceil(SECTOR));
    let start = [device, number, 1, mode_and_user, user, 0, length, BLOCK, sectors];
    let times = [seconds, nanos, seconds, nanos, seconds, nanos, 0, 0, 0];
    call.memory.write(address, [start, times]).map(|()| 0)
}

pub(super) fn stat(call: &Call<'_>, base: i32, path: u64, address: u64, flags: i32) -> Result<u64> {
    write_stat(call, address, status_at(call, base, path, flags)?)
}

pub(super) fn stat_open(call: &Call<'_>) -> Result<u64> {
    write_stat(call, call.args[1], of_file(call, &*call.file(0)?)?)
}

pub(super) fn stat_extended(call: &Call<'_>) -> Result<u64> {
    let Status { mode, device, number, length, modified } =
        status_at(call, call.int(0), call.args[1], call.int(2))?;
    let (user, time) = (u64::from(USER), clocks::encode(modified, clocks::NANOSECOND));
    let mut words = [0; 32];
    words[0] = u64::from(libc::STATX_BASIC_STATS) | BLOCK << 32;
    // The count of links and the user; the group and the mode.
    words[2..4].copy_from_slice(&[1 | user << 32, user | u64::from(mode) << 32]);
    words[4..7].copy_from_slice(&[number, length, length.div_ceil(SECTOR)]);
    words[8..16].copy_from_slice([time; 4].as_flattened());
    words[17] = device << 32;
    call.memory.write(call.args[4], words).map(|()| 0)
}

/// Permission bits keep nothing from being read or written.
pub(super) fn access(
    call: &Call<'_>,
    base: i32,
    path: u64,
    wanted: i32,
    flags: i32,
) -> Result<u64> {
    require(wanted & !0o7 == 0, libc::EINVAL)?;
    let mode = status_at(call, base, path, flags)?.mode;
    let can_execute = mode & 0o111 != 0 || mode & S_IFMT == S_IFDIR;
    require(wanted & libc::X_OK == 0 || can_execute, libc::EACCES).map(|()| 0)
}

pub(super) fn file_system(call: &Call<'_>) -> Result<u64> {
    let [all, free] = call.process.host.disk_space().map(|bytes| bytes / BLOCK);
    let (kind, files, longest_name) =
        (libc::EXT4_SUPER_MAGIC as u64, 1 << 20, libc::NAME_MAX as u64);
    let words = [kind, BLOCK, all, free, free, files, files, 0, longest_name, BLOCK, 0, 0, 0, 0, 0];
    call.memory.write(call.args[1], words).map(|()| 0)
}

fn change(
    call: &Call<'_>,
    target: Target,
    mode: Option<u32>,
    time: Option<Duration>,
) -> Result<u64> {
    let place = match target {
        Target::Named(place) => place,
        Target::Open(file) => match &file.object {
            Object::Disk(id, _) => {
                return Ok(call.process.host.set_file_status(*id, mode, time).map(|_| 0)?);
            }
            Object::Directory(path, _) => call.process.place_of(&path.borrow())?,
            Object::Real(..) | Object::Generated(..) => return fail(libc::EROFS),
            _ => return Ok(0),
        },
    };
    call.process.host.quote(place.path.display());
    require(!matches!(place.entry, Entry::Link(_)), EPERM)?;
    call.process.move_to_disk(&place)?;
    Ok(call.process.host.set_status(&place.path, mode, time).map(|()| 0)?)
}

pub(super) fn set_mode(call: &Call<'_>, base: i32, path: Option<u64>, mode: u64) -> Result<u64> {
    change(call, target(call, base, path, 0)?, Some(mode as u32 & 0o7777), None)
}

pub(super) fn set_owner(
    call: &Call<'_>,
    base: i32,
    path: Option<u64>,
    ids: [i32; 2],
) -> Result<u64> {
    target(call, base, path, AT_EMPTY_PATH)?;
    require(ids.iter().all(|id| [-1, USER as i32].contains(id)), EPERM).map(|()| 0)
}

/// A file has one time, that of its last change.
pub(super) fn set_times(call: &Call<'_>) -> Result<u64> {
    let target =
        target(call, call.int(0), Some(call.args[1]).filter(|path| *path != 0), call.int(3))?;
    let time = match call.memory.read_optional::<[[u64; 2]; 2]>(call.args[2])? {
        Some([_, [_, nanos]]) if nanos as i64 == libc::UTIME_OMIT => None,
        Some([_, time]) if time[1] as i64 != libc::UTIME_NOW => {
            Some(clocks::decode(time, clocks::NANOSECOND)?)
        }
        _ => Some(call.cx.unix_time()?),
    };
    change(call, target, None, time)
}
