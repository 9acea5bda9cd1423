//! Files, with `std`'s names. Each call blocks only the calling task. In a simulation they are on the
//! host's simulated disk.
//!
//! ```no_run
//! use std::io::Write;
//! use cokern_os::fs::{self, File};
//!
//! /// After a power cut, the file has either its old contents or the new ones.
//! fn save(cx: &cokern::Cx, contents: &[u8]) -> std::io::Result<()> {
//!     let mut file = File::create(cx, "/data/state.new")?;
//!     file.write_all(contents)?;
//!     file.sync_all()?;
//!     fs::rename(cx, "/data/state.new", "/data/state")?;
//!     Ok(File::open(cx, "/data")?.sync_all()?)
//! }
//! ```
//!
//! # Errors
//!
//! Each function fails as its namesake in [`std::fs`] does, or as
//! [any blocking call](Cx#errors-of-blocking-calls).
//!
//! # Cancellation and timeouts
//!
//! A call that has begun to change a file or a directory finishes, and returns its result: nothing lands
//! later, and no byte is written unreported. As on [sockets](cokern::net#cancellation-and-timeouts), a
//! task that is cancelled, timed out or panicking can still write, sync and seek for a while, so that a
//! `BufWriter` is flushed as it is dropped. Outside a task those calls block the thread. Calls that wait
//! for another process, as on a pipe, and the functions here that only read, return at once. Windows
//! cannot give up a write to a pipe.

mod directory;
mod file;
mod metadata;
mod options;
mod path;
mod system;

use std::fs;
use std::io::{Read, Write};
use std::path::Path;

use cokern::kernel::Wait;
use cokern::{Cx, Error, Result};
pub use directory::{
    DirEntry, ReadDir, create_dir, create_dir_all, read_dir, remove_dir, remove_dir_all,
    remove_file, rename,
};
pub use file::File;
pub use metadata::{FileType, Metadata};
pub use options::{AnyOpenOptions, OpenOptions};

use crate::blocking::{Purpose, run_detachable};

/// The whole contents of a file.
#[track_caller]
pub fn read(cx: &Cx, path: impl AsRef<Path>) -> Result<Vec<u8>> {
    if cx.files().is_none()
        && let Some(contents) =
            path::read_if_stored(cx, "fs::read", path.as_ref(), |path| fs::read(path))?
    {
        return Ok(contents);
    }
    let mut contents = Vec::new();
    File::open(cx, path)?.read_to_end(&mut contents)?;
    Ok(contents)
}

/// The whole contents of a file, as text.
#[track_caller]
pub fn read_to_string(cx: &Cx, path: impl AsRef<Path>) -> Result<String> {
    String::from_utf8(read(cx, path)?).map_err(|_| Error::InvalidData)
}

/// Makes `contents` the whole of a file, which is created if need be. It does not sync.
#[track_caller]
pub fn write(cx: &Cx, path: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> Result<()> {
    let (path, contents) = (path.as_ref(), contents.as_ref());
    if cx.files().is_none()
        && path::change_if_stored(cx, "fs::write", path, |path| fs::write(path, contents))?
            .is_some()
    {
        return Ok(());
    }
    Ok(File::create(cx, path)?.write_all(contents)?)
}

/// What is known of a file or a directory, following symbolic links.
#[track_caller]
pub fn metadata(cx: &Cx, path: impl AsRef<Path>) -> Result<Metadata> {
    cx.checkpoint("fs::metadata")?;
    let (path, wait) = (path.as_ref().to_owned(), Wait::new("fs::metadata"));
    match cx.files() {
        Some(files) => files.status(cx, &path, &wait).map(Metadata::from),
        None => Ok(run_detachable(cx, Purpose::Files, wait, || fs::metadata(path))??.into()),
    }
}

/// Whether there is a file or a directory at `path`, following symbolic links.
#[track_caller]
pub fn exists(cx: &Cx, path: impl AsRef<Path>) -> Result<bool> {
    match metadata(cx, path) {
        Err(Error::NotFound) => Ok(false),
        outcome => outcome.map(|_| true),
    }
}
