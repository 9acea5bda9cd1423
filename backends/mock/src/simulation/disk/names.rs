//! Paths as the simulated disk reads them, which is as Linux does. On Windows `\` also separates, since
//! `Path::join` puts it in, and the root of every drive is `/`. No other prefix means anything.

use std::ffi::OsStr;
use std::fmt::{self, Display};
use std::path::{self, Path};

use cokern::Result;

pub(super) fn is_separator(byte: &u8) -> bool {
    path::is_separator(char::from(*byte))
}

/// `path` without the drive of an absolute path on Windows.
pub(super) fn bytes(path: &Path) -> &[u8] {
    match path.as_os_str().as_encoded_bytes() {
        [drive, b':', rest @ ..]
            if cfg!(windows)
                && drive.is_ascii_alphabetic()
                && rest.first().is_some_and(is_separator) =>
        {
            rest
        }
        bytes => bytes,
    }
}

/// A part of a path that starts and ends at separators. On Windows it has to be Unicode.
pub(super) fn part(bytes: &[u8]) -> Result<&OsStr> {
    cfg_select! {
        unix => Ok(std::os::unix::ffi::OsStrExt::from_bytes(bytes)),
        _ => str::from_utf8(bytes).map(OsStr::new).or(Err(cokern::Error::InvalidInput)),
    }
}

/// `path` up to the end of each of its names, the shortest first.
pub(super) fn prefixes(path: &Path) -> Result<Vec<&Path>> {
    let bytes = bytes(path);
    let ends_name =
        |&end: &usize| !is_separator(&bytes[end - 1]) && bytes.get(end).is_none_or(is_separator);
    (1..=bytes.len()).filter(ends_name).map(|end| part(&bytes[..end]).map(Path::new)).collect()
}

/// `path` with `/` as its separator.
pub(super) fn shown(path: &Path) -> impl Display {
    fmt::from_fn(move |f| f.write_str(&path.to_string_lossy().replace(path::MAIN_SEPARATOR, "/")))
}
