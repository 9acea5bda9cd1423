//! Files, with `std`'s names. Each call blocks only the calling task.
//!
//! # Cancellation and timeouts
//!
//! A call that has begun to change a file finishes, and returns its result: nothing lands later, and
//! no byte is written unreported. As on [sockets](cokern::net#cancellation-and-timeouts), a task that
//! is cancelled, timed out or panicking can still write, sync and seek for a while, so that a
//! `BufWriter` is flushed as it is dropped. Outside a task those calls block the thread. Calls that wait for another process, as on a pipe, and
//! the functions here that only read, return at once.

mod fifo;
mod file;
mod operation;
mod path;

use std::fs::{self, Metadata};
use std::io::{Read, Write};
use std::path::Path;

use cokern::kernel::Wait;
use cokern::{Cx, Error, Result};
pub use file::File;

use crate::blocking::{Purpose, run_detachable};

/// The whole contents of a file.
///
/// # Errors
/// As [`std::fs::read`], or as the [module](self) says.
#[track_caller]
pub fn read(cx: &Cx, path: impl AsRef<Path>) -> Result<Vec<u8>> {
    if let Some(contents) =
        path::read_if_stored(cx, "fs::read", path.as_ref(), |path| fs::read(path))?
    {
        return Ok(contents);
    }
    let mut contents = Vec::new();
    File::open(cx, path)?.read_to_end(&mut contents)?;
    Ok(contents)
}

/// The whole contents of a file, as text.
///
/// # Errors
/// As [`std::fs::read_to_string`], or as the [module](self) says.
#[track_caller]
pub fn read_to_string(cx: &Cx, path: impl AsRef<Path>) -> Result<String> {
    String::from_utf8(read(cx, path)?).map_err(|_| Error::InvalidData)
}

/// Makes `contents` the whole of a file, which is created if need be.
///
/// # Errors
/// As [`std::fs::write`], or as the [module](self) says.
#[track_caller]
pub fn write(cx: &Cx, path: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> Result<()> {
    let (path, contents) = (path.as_ref(), contents.as_ref());
    match path::change_if_stored(cx, "fs::write", path, |path| fs::write(path, contents))? {
        Some(()) => Ok(()),
        None => Ok(File::create(cx, path)?.write_all(contents)?),
    }
}

/// What is known of a file or a directory, following symbolic links.
///
/// # Errors
/// As [`std::fs::metadata`], or as the [module](self) says.
#[track_caller]
pub fn metadata(cx: &Cx, path: impl AsRef<Path>) -> Result<Metadata> {
    cx.checkpoint("fs::metadata")?;
    let path = path.as_ref().to_owned();
    Ok(run_detachable(cx, Purpose::Files, Wait::new("fs::metadata"), || fs::metadata(path))??)
}
