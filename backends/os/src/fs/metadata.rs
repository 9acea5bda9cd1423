//! What is known of a file. `std`'s types cannot be built, so a simulated disk needs these.

use std::time::SystemTime;
use std::{fs, io};

use cokern::machine::{FileKind, FileStatus};

/// What is known of a file or a directory. Each method is as in [`std::fs::Metadata`].
#[derive(Clone, Debug)]
pub struct Metadata(Source);

#[derive(Clone, Debug)]
enum Source {
    System(fs::Metadata),
    Machine(FileStatus),
}

impl From<fs::Metadata> for Metadata {
    fn from(metadata: fs::Metadata) -> Self {
        Self(Source::System(metadata))
    }
}

impl From<FileStatus> for Metadata {
    fn from(status: FileStatus) -> Self {
        Self(Source::Machine(status))
    }
}

#[cfg(unix)]
fn permissions(mode: u32) -> fs::Permissions {
    std::os::unix::fs::PermissionsExt::from_mode(mode)
}

/// On Windows, `std` makes these only from a real file.
#[cfg(windows)]
fn permissions(mode: u32) -> fs::Permissions {
    let program = std::env::current_exe().and_then(fs::metadata);
    let mut permissions = program.expect("a running program's file exists").permissions();
    permissions.set_readonly(mode & 0o222 == 0);
    permissions
}

#[allow(clippy::len_without_is_empty)]
impl Metadata {
    fn get<T>(&self, system: fn(&fs::Metadata) -> T, machine: fn(&FileStatus) -> T) -> T {
        match &self.0 {
            Source::System(metadata) => system(metadata),
            Source::Machine(status) => machine(status),
        }
    }

    /// The length in bytes.
    pub fn len(&self) -> u64 {
        self.get(fs::Metadata::len, |status| status.length)
    }

    /// What kind of file it is.
    pub fn file_type(&self) -> FileType {
        self.get(|metadata| metadata.file_type().into(), |status| FileType(status.kind))
    }

    /// Whether it is a directory.
    pub fn is_dir(&self) -> bool {
        self.file_type().is_dir()
    }

    /// Whether it is a regular file.
    pub fn is_file(&self) -> bool {
        self.file_type().is_file()
    }

    /// Whether it is a symbolic link.
    pub fn is_symlink(&self) -> bool {
        self.file_type().is_symlink()
    }

    /// Who may use it.
    pub fn permissions(&self) -> fs::Permissions {
        self.get(fs::Metadata::permissions, |status| permissions(status.mode))
    }

    /// When its contents last changed.
    pub fn modified(&self) -> io::Result<SystemTime> {
        self.get(fs::Metadata::modified, |status| Ok(status.modified))
    }

    /// When it was last read. A simulated disk does not record reads, as with `noatime`.
    pub fn accessed(&self) -> io::Result<SystemTime> {
        self.get(fs::Metadata::accessed, |status| Ok(status.created))
    }

    /// When it was made. Not every file system knows.
    pub fn created(&self) -> io::Result<SystemTime> {
        self.get(fs::Metadata::created, |status| Ok(status.created))
    }

    /// All that the system has said, for `MetadataExt`. `None` on a simulated disk.
    pub fn as_std(&self) -> Option<&fs::Metadata> {
        match &self.0 {
            Source::System(metadata) => Some(metadata),
            Source::Machine(_) => None,
        }
    }
}

/// A kind of file. Each method is as in [`std::fs::FileType`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FileType(pub(super) FileKind);

impl From<fs::FileType> for FileType {
    fn from(kind: fs::FileType) -> Self {
        Self(match kind {
            _ if kind.is_file() => FileKind::File,
            _ if kind.is_dir() => FileKind::Directory,
            _ if kind.is_symlink() => FileKind::Symlink,
            _ => FileKind::Special,
        })
    }
}

impl FileType {
    /// Whether it is a directory.
    pub fn is_dir(&self) -> bool {
        self.0 == FileKind::Directory
    }

    /// Whether it is a regular file.
    pub fn is_file(&self) -> bool {
        self.0 == FileKind::File
    }

    /// Whether it is a symbolic link.
    pub fn is_symlink(&self) -> bool {
        self.0 == FileKind::Symlink
    }
}
