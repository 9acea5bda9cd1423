//! Files, with `std`'s names. Each call blocks only the calling task.
//!
//! # Cancellation and timeouts
//!
//! Opening a file, and the functions here, return at once, as [`unblock`](crate::unblock) does: one
//! that has started still has its effect. A call on an open [`File`] fails only if it has moved
//! nothing yet, so no byte is read or written unreported.

mod file;
mod operation;

use std::fs::Metadata;
use std::path::Path;
use std::{fs, io};

use cokern::kernel::Wait;
use cokern::{Cx, Result};
pub use file::File;

use crate::blocking::unblock_as;

/// The whole contents of a file.
///
/// # Errors
/// As [`std::fs::read`], or as the [module](self) says.
#[track_caller]
pub fn read(cx: &Cx, path: impl AsRef<Path>) -> Result<Vec<u8>> {
    on_path(cx, "fs::read", path.as_ref(), |path| fs::read(path))
}

/// The whole contents of a file, as text.
///
/// # Errors
/// As [`std::fs::read_to_string`], or as the [module](self) says.
#[track_caller]
pub fn read_to_string(cx: &Cx, path: impl AsRef<Path>) -> Result<String> {
    on_path(cx, "fs::read_to_string", path.as_ref(), |path| fs::read_to_string(path))
}

/// Makes `contents` the whole of a file, which is created if need be.
///
/// # Errors
/// As [`std::fs::write`], or as the [module](self) says.
#[track_caller]
pub fn write(cx: &Cx, path: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> Result<()> {
    let contents = contents.as_ref().to_owned();
    on_path(cx, "fs::write", path.as_ref(), |path| fs::write(path, contents))
}

/// What is known of a file or a directory, following symbolic links.
///
/// # Errors
/// As [`std::fs::metadata`], or as the [module](self) says.
#[track_caller]
pub fn metadata(cx: &Cx, path: impl AsRef<Path>) -> Result<Metadata> {
    on_path(cx, "fs::metadata", path.as_ref(), |path| fs::metadata(path))
}

#[track_caller]
fn on_path<T: Send + 'static>(
    cx: &Cx,
    operation: &'static str,
    path: &Path,
    call: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
) -> Result<T> {
    cx.checkpoint(operation)?;
    let path = path.to_owned();
    Ok(unblock_as(cx, Wait::new(operation), move || call(&path))??)
}
