//! Listing directories, and the current one.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use libc::{ENOTDIR, S_IFDIR};

use super::Call;
use crate::state::open_file::Object;
use crate::state::overlay::{is_internal, type_of};
use crate::stop::{Result, fail, require};

/// The part of a `linux_dirent64` that comes before the name.
const HEADER: usize = 19;

fn names(call: &Call<'_>, path: &Path) -> Result<Vec<(OsString, u32)>> {
    let mut names = vec![(".".into(), S_IFDIR), ("..".into(), S_IFDIR)];
    if call.process.host.status(path).is_ok() {
        let own = call.disk()?.read_dir(call.cx, path, &call.wait())?;
        let shown = own.into_iter().filter(|(name, _)| !is_internal(path, name));
        names.extend(shown.map(|(name, kind)| (name, type_of(kind))));
    }
    names.extend(call.process.lower_names(path));
    Ok(names)
}

pub(super) fn list(call: &Call<'_>) -> Result<u64> {
    let file = call.file(0)?;
    let Object::Directory(path, listing) = &file.object else { return fail(ENOTDIR) };
    let path = path.borrow().clone();
    if file.position.get() == 0 || listing.borrow().is_empty() {
        listing.replace(names(call, &path)?);
    }
    let (mut bytes, mut next) = (Vec::new(), file.position.get());
    for (name, kind) in listing.borrow().iter().skip(next as usize) {
        let (start, length) = (bytes.len(), (HEADER + name.len() + 1).next_multiple_of(8));
        if start + length > call.args[2] as u32 as usize {
            require(start > 0, libc::EINVAL)?;
            break;
        }
        next += 1;
        bytes.extend(call.process.number_in(&path, name).to_ne_bytes());
        bytes.extend(next.to_ne_bytes());
        bytes.extend((length as u16).to_ne_bytes());
        bytes.push((kind >> 12) as u8);
        bytes.extend(name.as_bytes());
        bytes.resize(start + length, 0);
    }
    call.memory.write_bytes(call.args[1], &bytes)?;
    file.position.set(next);
    Ok(bytes.len() as u64)
}

pub(super) fn current(call: &Call<'_>) -> Result<u64> {
    let path = [call.process.directory.borrow().as_os_str().as_bytes(), b"\0"].concat();
    require(path.len() as u64 <= call.args[1], libc::ERANGE)?;
    call.memory.write_bytes(call.args[0], &path).map(|()| path.len() as u64)
}

pub(super) fn change(call: &Call<'_>) -> Result<u64> {
    let place = call.place(libc::AT_FDCWD, call.args[0], true)?.existing()?;
    require(place.entry.is_directory(), ENOTDIR)?;
    call.process.directory.replace(place.path);
    Ok(0)
}

pub(super) fn change_to_open(call: &Call<'_>) -> Result<u64> {
    let Object::Directory(path, _) = &call.file(0)?.object else { return fail(ENOTDIR) };
    call.process.directory.replace(path.borrow().clone());
    Ok(0)
}
