//! A file of the operating system, and how its calls avoid blocking the thread.

use std::cell::Cell;
use std::fs;
use std::os::fd::AsFd;
use std::path::Path;

use cokern::net::Socket;
use cokern::{Cx, Result};
use rustix::fs::{OFlags, fcntl_getfl};

use super::path;
use crate::driver::{Descriptors, FileOperation, Kind};

#[derive(Debug)]
pub(super) struct SystemFile {
    pub(super) file: fs::File,
    /// It is a regular file, a directory or a block device.
    pub(super) is_stored: bool,
    /// For a pipe, a socket or a device: a duplicate in the kernel's descriptor table, through
    /// which reads and writes wait for readiness.
    pub(super) stream: Option<Socket>,
    /// Whether io_uring may use the file position. It does not lock the position against other
    /// processes, nor advance it with `O_DIRECT`. So the file must be unshared, and without that
    /// flag.
    pub(super) position_suits_ring: Cell<bool>,
}

/// A file with its type and flags. Querying those may block, so the helper that opens it does that
/// too.
struct Opened {
    file: fs::File,
    kind: Option<Kind>,
    flags: OFlags,
}

impl Opened {
    fn new(file: fs::File) -> Self {
        let (kind, flags) =
            (Kind::of(file.as_fd()).ok(), fcntl_getfl(&file).unwrap_or(OFlags::all()));
        Self { file, kind, flags }
    }

    fn into_file(self, cx: &Cx, is_own: bool) -> SystemFile {
        let is_stored = self.kind == Some(Kind::Disk);
        // A non-blocking file gets no `stream`: its calls must return `WouldBlock`, not wait.
        let waits = self.kind.filter(|_| !is_stored && !self.flags.contains(OFlags::NONBLOCK));
        let adopt =
            |kind| Descriptors::adopt_foreign(cx, self.file.try_clone().ok()?.into(), kind).ok();
        SystemFile {
            is_stored,
            stream: waits.and_then(adopt),
            position_suits_ring: Cell::new(is_own && !self.flags.contains(OFlags::DIRECT)),
            file: self.file,
        }
    }
}

impl SystemFile {
    /// An open that `changes` nothing can be given up at any time.
    #[track_caller]
    pub(super) fn open(
        cx: &Cx,
        path: &Path,
        options: &fs::OpenOptions,
        changes: bool,
    ) -> Result<Self> {
        let own = options.clone();
        let open = move |path: &Path| own.open(path).map(Opened::new);
        let stored = match changes {
            true => path::change_if_stored(cx, "File::open", path, open),
            false => path::read_if_stored(cx, "File::open", path, open),
        };
        let opened = match stored? {
            Some(opened) => opened,
            None => Opened::new(path::open_special(cx, path, options)?),
        };
        Ok(opened.into_file(cx, true))
    }

    pub(super) fn adopt(cx: &Cx, file: fs::File) -> Self {
        Opened::new(file).into_file(cx, false)
    }

    #[track_caller]
    pub(super) fn perform(&self, cx: &Cx, operation: FileOperation<'_>) -> Result<usize> {
        use FileOperation::{Read, Write};
        let uses_position =
            matches!(operation, Read { offset: None, .. } | Write { offset: None, .. });
        operation.perform(
            cx,
            &self.file,
            self.is_stored && (!uses_position || self.position_suits_ring.get()),
        )
    }
}
