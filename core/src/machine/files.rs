//! What a machine with a disk of its own implements.

use std::ffi::OsString;
use std::io::SeekFrom;
use std::path::Path;
use std::time::SystemTime;
use std::vec::Vec;

use crate::base::Result;
use crate::kernel::{Cx, Wait};

/// A disk's name for an open file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileId(pub u64);

/// How a file is opened. Each field means what its namesake in `std::fs::OpenOptions` does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct OpenFlags {
    pub read: bool,
    pub write: bool,
    pub append: bool,
    pub truncate: bool,
    pub create: bool,
    pub create_new: bool,
    /// The permission bits of a new file, if they are not the usual ones.
    pub mode: Option<u32>,
    /// Each write is synced before it returns, as with `O_DSYNC`.
    pub syncs_writes: bool,
}

/// What a name in a directory stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FileKind {
    /// A regular file.
    File,
    /// A directory.
    Directory,
    /// A symbolic link.
    Symlink,
    /// A socket, a FIFO or a device.
    Special,
}

/// What a disk knows of a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileStatus {
    /// What it is.
    pub kind: FileKind,
    /// Tells it from the disk's other files, as an inode number does.
    pub number: u64,
    /// Its length in bytes.
    pub length: u64,
    /// Its permission bits.
    pub mode: u32,
    /// When it was made.
    pub created: SystemTime,
    /// When its contents last changed.
    pub modified: SystemTime,
}

/// A disk, behind `cokern_os::fs`. Each call does what its namesake in `std::fs` does.
///
/// The caller has already made the [checkpoint](Cx::checkpoint). The implementer owes:
///
/// - A call may park, with the [`Wait`] that it is given. It may also be made outside any task or
///   during a panic, and then cannot.
/// - A call that has changed anything returns its result, even if the task is cancelled meanwhile.
#[allow(clippy::missing_errors_doc)]
pub trait Files {
    /// Opens a file or, for reading, a directory.
    fn open(&self, cx: &Cx, path: &Path, flags: &OpenFlags, wait: &Wait<'_>) -> Result<FileId>;

    /// Closes a file, without parking.
    fn close(&self, id: FileId);

    /// Reads at `offset`, or else at the file's position, which then moves on.
    fn read(
        &self,
        cx: &Cx,
        id: FileId,
        buffer: &mut [u8],
        offset: Option<u64>,
        wait: &Wait<'_>,
    ) -> Result<usize>;

    /// Writes at `offset`, or else at the file's position, which then moves on.
    fn write(
        &self,
        cx: &Cx,
        id: FileId,
        data: &[u8],
        offset: Option<u64>,
        wait: &Wait<'_>,
    ) -> Result<usize>;

    /// Moves the file's position, without parking.
    fn seek(&self, id: FileId, position: SeekFrom) -> Result<u64>;

    /// Shortens a file, or extends it with zeroes.
    fn set_len(&self, cx: &Cx, id: FileId, length: u64, wait: &Wait<'_>) -> Result<()>;

    /// Makes a file's contents, or a directory's names, outlast a power cut.
    fn sync(&self, cx: &Cx, id: FileId, wait: &Wait<'_>) -> Result<()>;

    /// What is known of an open file.
    fn file_status(&self, cx: &Cx, id: FileId, wait: &Wait<'_>) -> Result<FileStatus>;

    /// What is known of the file at `path`.
    fn status(&self, cx: &Cx, path: &Path, wait: &Wait<'_>) -> Result<FileStatus>;

    /// Gives a file or a directory another name, in place of what has that name.
    fn rename(&self, cx: &Cx, from: &Path, to: &Path, wait: &Wait<'_>) -> Result<()>;

    /// Removes the name of anything but a directory.
    fn remove_file(&self, cx: &Cx, path: &Path, wait: &Wait<'_>) -> Result<()>;

    /// Makes a directory in one that exists.
    fn create_dir(&self, cx: &Cx, path: &Path, wait: &Wait<'_>) -> Result<()>;

    /// Removes an empty directory.
    fn remove_dir(&self, cx: &Cx, path: &Path, wait: &Wait<'_>) -> Result<()>;

    /// The names in a directory, in any order.
    fn read_dir(&self, cx: &Cx, path: &Path, wait: &Wait<'_>) -> Result<Vec<(OsString, FileKind)>>;
}
