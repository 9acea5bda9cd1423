//! Listing directories, and changing the names in them.
//!
//! A change outlasts a power cut for certain only once its directory has been synced.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{fs, io, vec};

use cokern::kernel::Wait;
use cokern::machine::Files;
use cokern::{Cx, Error, Result};

use super::FileType;
use crate::blocking::{Purpose, run_detachable, run_scoped};

/// Makes a change on the machine's disk if it has one, and otherwise on a helper. Once that has started
/// the task waits for it, since an abandoned change could undo a later one.
#[track_caller]
fn change(
    cx: &Cx,
    operation: &'static str,
    machine: impl FnOnce(&dyn Files, &Wait<'_>) -> Result<()>,
    system: impl FnOnce() -> io::Result<()> + Send,
) -> Result<()> {
    cx.checkpoint(operation)?;
    match cx.files() {
        Some(files) => machine(files, &Wait::new(operation)),
        None => Ok(run_scoped(cx, Purpose::Files, Wait::new(operation), system)??),
    }
}

/// Gives a file or a directory another name, in place of what has that name. It is atomic.
#[track_caller]
pub fn rename(cx: &Cx, from: impl AsRef<Path>, to: impl AsRef<Path>) -> Result<()> {
    let (from, to) = (from.as_ref(), to.as_ref());
    change(
        cx,
        "fs::rename",
        |files, wait| files.rename(cx, from, to, wait),
        || fs::rename(from, to),
    )
}

/// Removes a file's name. Those who have it open can go on using it.
#[track_caller]
pub fn remove_file(cx: &Cx, path: impl AsRef<Path>) -> Result<()> {
    let path = path.as_ref();
    change(
        cx,
        "fs::remove_file",
        |files, wait| files.remove_file(cx, path, wait),
        || fs::remove_file(path),
    )
}

/// Makes a directory in one that exists.
#[track_caller]
pub fn create_dir(cx: &Cx, path: impl AsRef<Path>) -> Result<()> {
    let path = path.as_ref();
    change(
        cx,
        "fs::create_dir",
        |files, wait| files.create_dir(cx, path, wait),
        || fs::create_dir(path),
    )
}

/// Makes a directory and those above it, as far as they are missing. None of them is synced.
#[track_caller]
pub fn create_dir_all(cx: &Cx, path: impl AsRef<Path>) -> Result<()> {
    let path = path.as_ref();
    let create_each = |files: &dyn Files, wait: &Wait<'_>| {
        let (mut missing, wait) = (Vec::new(), &wait.uncancellable());
        for directory in path.ancestors().filter(|path| path.file_name().is_some()) {
            match files.status(cx, directory, wait) {
                Ok(status) if FileType(status.kind).is_dir() => break,
                _ => missing.push(directory),
            }
        }
        for directory in missing.into_iter().rev() {
            match files.create_dir(cx, directory, wait) {
                // Another task may have made it. If one above is a file, the next call fails.
                Err(Error::AlreadyExists)
                    if directory != path
                        || files
                            .status(cx, path, wait)
                            .is_ok_and(|it| FileType(it.kind).is_dir()) => {}
                outcome => outcome?,
            }
        }
        Ok(())
    };
    change(cx, "fs::create_dir_all", create_each, || fs::create_dir_all(path))
}

/// Removes an empty directory.
#[track_caller]
pub fn remove_dir(cx: &Cx, path: impl AsRef<Path>) -> Result<()> {
    let path = path.as_ref();
    change(
        cx,
        "fs::remove_dir",
        |files, wait| files.remove_dir(cx, path, wait),
        || fs::remove_dir(path),
    )
}

/// Removes a directory and all that is in it.
#[track_caller]
pub fn remove_dir_all(cx: &Cx, path: impl AsRef<Path>) -> Result<()> {
    let path = path.as_ref();
    let remove_each = |files: &dyn Files, wait: &Wait<'_>| {
        let (mut directories, mut listed, wait) = (vec![path.to_owned()], 0, &wait.uncancellable());
        while let Some(directory) = directories.get(listed).cloned() {
            for (name, kind) in files.read_dir(cx, &directory, wait)? {
                match FileType(kind).is_dir() {
                    true => directories.push(directory.join(name)),
                    false => files.remove_file(cx, &directory.join(name), wait)?,
                }
            }
            listed += 1;
        }
        directories.iter().rev().try_for_each(|directory| files.remove_dir(cx, directory, wait))
    };
    change(cx, "fs::remove_dir_all", remove_each, || fs::remove_dir_all(path))
}

/// The entries of a directory, in no particular order, and without `.` and `..`. They are all read by
/// this call, so the iterator does not block.
#[track_caller]
pub fn read_dir(cx: &Cx, path: impl AsRef<Path>) -> Result<ReadDir> {
    cx.checkpoint("fs::read_dir")?;
    let (path, wait) = (path.as_ref().to_owned(), Wait::new("fs::read_dir"));
    let entries = match cx.files() {
        Some(files) => {
            let entry = |(name, kind)| Ok(DirEntry { path: path.join(name), kind: FileType(kind) });
            files.read_dir(cx, &path, &wait)?.into_iter().map(entry).collect()
        }
        None => {
            let entry = |entry: io::Result<fs::DirEntry>| {
                Ok(entry.and_then(|entry| {
                    Ok(DirEntry { path: entry.path(), kind: entry.file_type()?.into() })
                })?)
            };
            let list = move || fs::read_dir(path).map(|all| Vec::from_iter(all.map(entry)));
            run_detachable(cx, Purpose::Files, wait, list)??
        }
    };
    Ok(ReadDir(entries.into_iter()))
}

/// The entries that [`read_dir`] has found.
#[derive(Debug)]
pub struct ReadDir(vec::IntoIter<Result<DirEntry>>);

impl Iterator for ReadDir {
    type Item = Result<DirEntry>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.next()
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.0.size_hint()
    }
}

/// One name in a directory. Each method is as in [`std::fs::DirEntry`].
#[derive(Clone, Debug)]
pub struct DirEntry {
    path: PathBuf,
    kind: FileType,
}

impl DirEntry {
    /// The path that was listed, with this name added.
    pub fn path(&self) -> PathBuf {
        self.path.clone()
    }

    /// The name alone.
    pub fn file_name(&self) -> OsString {
        self.path.file_name().unwrap_or_default().to_owned()
    }

    /// What kind of file it is, without following a symbolic link. It never fails.
    pub fn file_type(&self) -> io::Result<FileType> {
        Ok(self.kind)
    }
}
