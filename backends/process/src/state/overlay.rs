//! The program's file system: its host's simulated disk, over the generated files, over the real ones.
//!
//! The real ones are only ever read. Before one is changed it is copied to the disk. Before it is removed,
//! a marker there hides the real one for good.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::hash::Hasher;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use cokern::machine::{FileKind, FileStatus};
use libc::{S_IFCHR, S_IFDIR, S_IFLNK, S_IFREG, S_IFSOCK};

use super::generated::{self, Device};
use super::process::Process;
use crate::stop::{Result, Stop, fail, require};

/// The marker for `/a/b` is `MARKERS/a/b/MARKER`.
const MARKERS: &str = "/.cokern-hidden";
const MARKER: &str = ".cokern";
const MOST_LINKS: usize = 40;

pub(crate) enum Entry {
    /// Anything on the simulated disk.
    Disk(FileStatus),
    /// A real regular file. Real sockets, FIFOs and devices count as missing.
    Real(fs::Metadata),
    Generated(Vec<u8>),
    /// One that is only real or generated.
    Directory,
    Link(PathBuf),
    Device(Device),
    /// Another name for a descriptor, such as `/dev/stdout`.
    Descriptor(i32),
    Missing,
}

/// Where a path leads. Its directory exists.
pub(crate) struct Place {
    /// It is absolute, and has no links.
    pub(crate) path: PathBuf,
    pub(crate) entry: Entry,
    /// The last name was `.`, by which Linux neither removes nor renames a directory.
    pub(crate) ends_in_dot: bool,
}

/// What `stat` gives.
#[derive(Clone, Copy, Default)]
pub(crate) struct Status {
    /// The type and the permission bits.
    pub(crate) mode: u32,
    pub(crate) device: u64,
    pub(crate) number: u64,
    pub(crate) length: u64,
    /// Since 1970.
    pub(crate) modified: Duration,
}

impl From<FileStatus> for Status {
    fn from(status: FileStatus) -> Self {
        let FileStatus { number, length, .. } = status;
        let modified = status.modified.duration_since(UNIX_EPOCH).unwrap_or_default();
        Self { mode: type_of(status.kind) | status.mode, device: 1, number, length, modified }
    }
}

pub(crate) fn type_of(kind: FileKind) -> u32 {
    match kind {
        FileKind::File => S_IFREG,
        FileKind::Directory => S_IFDIR,
        _ => S_IFSOCK,
    }
}

impl Entry {
    pub(crate) fn is_directory(&self) -> bool {
        matches!(self, Self::Directory | Self::Disk(FileStatus { kind: FileKind::Directory, .. }))
    }

    pub(crate) fn is_missing(&self) -> bool {
        matches!(self, Self::Missing)
    }
}

impl Place {
    pub(crate) fn existing(self) -> Result<Self> {
        require(!self.entry.is_missing(), libc::ENOENT).map(|()| self)
    }

    /// What is not on the disk is numbered by its path, which is the same on every machine. So are all
    /// directories, since a real one moves to the disk when it gets a new name.
    pub(crate) fn status(&self) -> Result<Status> {
        let mut hasher = fnv::FnvHasher::default();
        hasher.write(self.path.as_os_str().as_bytes());
        let plain = Status { device: 2, number: hasher.finish() >> 1, ..Status::default() };
        let sized = |mode, length: usize| Status { mode, length: length as u64, ..plain };
        Ok(match &self.entry {
            Entry::Disk(status) if self.entry.is_directory() => {
                Status { number: plain.number, device: plain.device, ..Status::from(*status) }
            }
            Entry::Disk(status) => Status::from(*status),
            Entry::Real(real) => {
                let modified = Duration::new(real.mtime().max(0) as u64, real.mtime_nsec() as u32);
                Status { mode: real.mode(), length: real.len(), modified, ..plain }
            }
            Entry::Generated(bytes) => sized(S_IFREG | 0o644, bytes.len()),
            Entry::Directory => sized(S_IFDIR | 0o755, 4096),
            Entry::Link(target) => sized(S_IFLNK | 0o777, target.as_os_str().len()),
            Entry::Device(_) | Entry::Descriptor(_) => sized(S_IFCHR | 0o666, 0),
            Entry::Missing => return fail(libc::ENOENT),
        })
    }
}

fn marker_of(path: &Path) -> PathBuf {
    Path::new(MARKERS).join(path.strip_prefix("/").unwrap_or(path)).join(MARKER)
}

/// The names of a path, last first.
fn names_of(path: &Path) -> impl Iterator<Item = OsString> {
    let names = path.as_os_str().as_bytes().rsplit(|byte| *byte == b'/');
    names.filter(|name| !name.is_empty()).map(|name| OsStr::from_bytes(name).to_owned())
}

impl Process {
    /// What is at `path` beneath the disk.
    fn lower_entry(&self, path: &Path) -> Entry {
        let entry =
            generated::find(self, path).unwrap_or_else(|| match fs::symlink_metadata(path) {
                Ok(real) if real.is_file() => Entry::Real(real),
                Ok(real) if real.is_dir() => Entry::Directory,
                Ok(real) if real.is_symlink() => {
                    fs::read_link(path).map_or(Entry::Missing, Entry::Link)
                }
                _ => Entry::Missing,
            });
        let is_hidden = !entry.is_missing()
            && self.host.status(MARKERS.as_ref()).is_ok()
            && self.host.status(&marker_of(path)).is_ok();
        if is_hidden { Entry::Missing } else { entry }
    }

    /// `path` has no links. `rest` is what follows it, last first.
    fn entry(&self, path: &Path, rest: &[OsString]) -> Entry {
        let Ok(status) = self.host.status(path) else { return self.lower_entry(path) };
        // A file that the test has put in `/lib` must not hide all that the real link `/lib` leads to.
        if status.kind == FileKind::Directory
            && !rest.is_empty()
            && self.host.status(&path.join(PathBuf::from_iter(rest.iter().rev()))).is_err()
            && let link @ Entry::Link(_) = self.lower_entry(path)
        {
            return link;
        }
        Entry::Disk(status)
    }

    /// Walks `path` from the directory `base`. With `follows`, a link at its end is followed too.
    pub(crate) fn resolve(&self, base: &Path, path: &Path, follows: bool) -> Result<Place> {
        require(!path.as_os_str().is_empty(), libc::ENOENT)?;
        let ends_in_slash = path.as_os_str().as_bytes().ends_with(b"/");
        let ends_in_dot = names_of(path).next().is_some_and(|name| name == ".");
        let (mut rest, mut links) = (Vec::from_iter(names_of(&base.join(path))), 0);
        let (mut path, mut entry) = (PathBuf::from("/"), self.entry("/".as_ref(), &[]));
        while let Some(name) = rest.pop() {
            require(!entry.is_missing(), libc::ENOENT)?;
            require(entry.is_directory(), libc::ENOTDIR)?;
            require(name.len() <= libc::NAME_MAX as usize, libc::ENAMETOOLONG)?;
            match name.as_bytes() {
                b"." => continue,
                b".." => _ = path.pop(),
                _ => path.push(name),
            }
            entry = self.entry(&path, &rest);
            if let (Entry::Link(target), true) =
                (&entry, follows || ends_in_slash || !rest.is_empty())
            {
                links += 1;
                require(links <= MOST_LINKS, libc::ELOOP)?;
                rest.extend(names_of(target));
                path.pop();
                path = if target.is_absolute() { "/".into() } else { path };
                entry = self.entry(&path, &[]);
            }
        }
        require(!ends_in_slash || entry.is_directory() || entry.is_missing(), libc::ENOTDIR)?;
        Ok(Place { path, entry, ends_in_dot })
    }

    /// [`Self::resolve`] for an absolute path.
    pub(crate) fn place_of(&self, path: &Path) -> Result<Place> {
        self.resolve("/".as_ref(), path, true)
    }

    /// The number that `stat` gives for a name in `directory`.
    pub(crate) fn number_in(&self, directory: &Path, name: &OsStr) -> u64 {
        let path = match name.as_bytes() {
            b"." => directory.into(),
            b".." => directory.parent().unwrap_or(directory).into(),
            _ => directory.join(name),
        };
        let entry = self.host.status(&path).map_or(Entry::Directory, Entry::Disk);
        Place { path, entry, ends_in_dot: false }.status().map_or(1, |status| status.number)
    }

    /// Puts `place` on the disk, or its directory if it is missing, so that the disk can change it. That
    /// counts as having been so before the run, so a power cut does not undo it.
    pub(crate) fn move_to_disk(&self, Place { path, entry, .. }: &Place) -> Result<()> {
        require(!path.starts_with("/proc") && !path.starts_with("/sys"), libc::EACCES)?;
        match entry {
            Entry::Real(real) => {
                self.host.provide_file(path, &fs::read(path).map_err(real_error)?)?;
                self.host.set_status(path, Some(real.mode() & 0o7777), None)?;
            }
            Entry::Generated(bytes) => self.host.provide_file(path, bytes)?,
            // The disk has no links, so this is good only for being removed or replaced.
            Entry::Link(_) => self.host.provide_file(path, b"")?,
            Entry::Directory => self.host.provide_directory(path)?,
            Entry::Device(_) | Entry::Descriptor(_) => return fail(libc::EACCES),
            Entry::Missing => self.host.provide_directory(path.parent().unwrap_or(path))?,
            Entry::Disk(_) => {}
        }
        Ok(())
    }

    /// [`Self::move_to_disk`] for a name that is about to be removed.
    pub(crate) fn prepare_removal(&self, place: &Place) -> Result<()> {
        self.move_to_disk(place)?;
        if self.has_lower(place) {
            self.host.provide_file(&marker_of(&place.path), b"")?;
        }
        Ok(())
    }

    /// Whether something real or generated has the same path.
    pub(crate) fn has_lower(&self, place: &Place) -> bool {
        !self.lower_entry(&place.path).is_missing()
    }

    /// The names in the directory `path` that are not on the disk, in order, and their types.
    pub(crate) fn lower_names(&self, path: &Path) -> Vec<(OsString, u32)> {
        let names = match generated::list(self, path) {
            Some(names) => BTreeSet::from_iter(names.into_iter().map(OsString::from)),
            None if self.lower_entry(path).is_missing() => BTreeSet::new(),
            None => fs::read_dir(path)
                .into_iter()
                .flatten()
                .flatten()
                .map(|it| it.file_name())
                .collect(),
        };
        let typed = names.into_iter().filter_map(|name| {
            let path = Some(path.join(&name)).filter(|path| self.host.status(path).is_err())?;
            let status =
                Place { entry: self.lower_entry(&path), path, ends_in_dot: false }.status().ok()?;
            Some((name, status.mode & libc::S_IFMT))
        });
        typed.collect()
    }
}

/// Whether a listing leaves this name on the disk out.
pub(crate) fn is_internal(directory: &Path, name: &OsStr) -> bool {
    directory.join(name) == Path::new(MARKERS)
}

/// The program may hear that a real file is not for it, but not that the test is out of descriptors.
pub(crate) fn real_error(error: std::io::Error) -> Stop {
    match error.raw_os_error() {
        Some(code @ (libc::EACCES | libc::ENOENT | libc::EPERM | libc::EINVAL)) => {
            Stop::Errno(code)
        }
        _ => error.into(),
    }
}
