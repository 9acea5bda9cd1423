//! Making, removing and changing the names of files.

use std::os::unix::ffi::OsStrExt;

use libc::{EEXIST, EINVAL, EISDIR, ENOTDIR, ENOTEMPTY};

use super::Call;
use crate::state::open_file::Object;
use crate::state::overlay::{Entry, Place};
use crate::stop::{Result, fail, require};

pub(super) fn make_directory(call: &Call<'_>, base: i32, path: u64, mode: u64) -> Result<u64> {
    let place = call.place(base, path, false)?;
    require(place.entry.is_missing(), EEXIST)?;
    call.process.move_to_disk(&place)?;
    call.disk()?.create_dir(call.cx, &place.path, &call.wait())?;
    let mode = mode as u32 & 0o7777 & !call.process.umask.get();
    // Another thread may have removed it already.
    _ = call.process.host.set_status(&place.path, Some(mode), None);
    Ok(0)
}

/// What the disk cannot check, since it knows nothing of real files.
fn check_removable(call: &Call<'_>, place: &Place, as_directory: bool) -> Result<()> {
    match (place.entry.is_directory(), as_directory) {
        (true, true) => require(call.process.lower_names(&place.path).is_empty(), ENOTEMPTY),
        (true, false) => fail(EISDIR),
        (false, true) => fail(ENOTDIR),
        (false, false) => Ok(()),
    }
}

pub(super) fn remove(call: &Call<'_>, base: i32, path: u64, flags: i32) -> Result<u64> {
    require(flags & !libc::AT_REMOVEDIR == 0, EINVAL)?;
    let (place, disk) = (call.place(base, path, false)?.existing()?, call.disk()?);
    require(flags == 0 || !place.ends_in_dot, EINVAL)?;
    check_removable(call, &place, flags != 0)?;
    call.process.prepare_removal(&place)?;
    match flags {
        0 => disk.remove_file(call.cx, &place.path, &call.wait())?,
        _ => disk.remove_dir(call.cx, &place.path, &call.wait())?,
    }
    Ok(0)
}

/// Each path comes with the descriptor of the directory that it starts from.
pub(super) fn rename(call: &Call<'_>, from: (i32, u64), to: (i32, u64), flags: i32) -> Result<u64> {
    require(flags as u32 & !libc::RENAME_NOREPLACE == 0, EINVAL)?;
    // The source comes last, so that a report names it if both are missing.
    let (to, from) = (call.place(to.0, to.1, false)?, call.place(from.0, from.1, false)?);
    require(!from.ends_in_dot && !to.ends_in_dot, libc::EBUSY)?;
    let from = from.existing()?;
    if !to.entry.is_missing() {
        require(flags == 0, EEXIST)?;
        if from.path == to.path {
            return Ok(0);
        }
        check_removable(call, &to, from.entry.is_directory())?;
    }
    // As with Linux's overlay file system, a program then has to copy it.
    let is_real_tree = from.entry.is_directory() && call.process.has_lower(&from);
    require(!is_real_tree && !matches!(from.entry, Entry::Link(_)), libc::EXDEV)?;
    call.process.prepare_removal(&from)?;
    call.process.move_to_disk(&to)?;
    call.disk()?.rename(call.cx, &from.path, &to.path, &call.wait())?;
    if from.entry.is_directory() {
        follow_move(call, &from, &to);
    }
    Ok(0)
}

/// Open directories, and the current one, are known by their paths.
fn follow_move(call: &Call<'_>, from: &Place, to: &Place) {
    let descriptors = call.process.descriptors.borrow();
    let open = descriptors.iter().filter_map(|(_, file)| match &file.object {
        Object::Directory(path, _) => Some(path),
        _ => None,
    });
    for path in open.chain([&call.process.directory]) {
        let rest = path.borrow().strip_prefix(&from.path).map(std::path::Path::to_owned);
        rest.into_iter().for_each(|rest| _ = path.replace(to.path.iter().chain(&rest).collect()));
    }
}

pub(super) fn read_link(
    call: &Call<'_>,
    base: i32,
    path: u64,
    buffer: u64,
    size: i32,
) -> Result<u64> {
    require(size > 0, EINVAL)?;
    let Entry::Link(target) = call.place(base, path, false)?.existing()?.entry else {
        return fail(EINVAL);
    };
    let target = target.as_os_str().as_bytes();
    let target = &target[..target.len().min(size as usize)];
    call.memory.write_bytes(buffer, target).map(|()| target.len() as u64)
}
