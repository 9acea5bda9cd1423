//! A file of Unix. Linux's own backends serve some calls without a helper thread.

#[cfg(target_os = "linux")]
use std::cell::Cell;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;

use cokern::net::Socket;
use cokern::{Cx, Result};
use rustix::fs::{FileType, OFlags, fcntl_getfl, fstat};

use super::{on_helper, peers};
use crate::file_operation::FileOperation;

#[derive(Debug)]
pub(in crate::fs) struct SystemFile {
    pub(in crate::fs) file: File,
    /// It is a regular file, a directory or a block device.
    pub(in crate::fs) is_stored: bool,
    /// It is a pipe, a socket or a device, in blocking mode. In the other mode its calls must return
    /// `WouldBlock`, not wait.
    waits_for_peer: bool,
    /// For such a file: a duplicate in the table of a Linux backend, through which reads and writes
    /// wait for readiness.
    stream: Option<Socket>,
    /// Whether io_uring may use the file position. It does not lock the position against other
    /// processes, nor advance it with `O_DIRECT`. So the file must be unshared, and without that
    /// flag.
    #[cfg(target_os = "linux")]
    position_suits_ring: Cell<bool>,
}

/// A file with its type and flags. Querying those may block, so the helper that opens it does that
/// too.
pub(super) struct Opened {
    file: File,
    is_stored: bool,
    flags: OFlags,
}

impl Opened {
    pub(super) fn new(file: File) -> Self {
        use FileType::{BlockDevice, Directory, RegularFile};
        let kind = fstat(&file).map(|about| FileType::from_raw_mode(about.st_mode));
        let is_stored = matches!(kind, Ok(RegularFile | Directory | BlockDevice));
        Self { is_stored, flags: fcntl_getfl(&file).unwrap_or(OFlags::all()), file }
    }

    #[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
    pub(super) fn into_file(self, cx: &Cx, is_own: bool) -> SystemFile {
        let Self { file, is_stored, flags } = self;
        let waits_for_peer = !is_stored && !flags.contains(OFlags::NONBLOCK);
        SystemFile {
            is_stored,
            waits_for_peer,
            stream: cfg_select! {
                target_os = "linux" => waits_for_peer.then(|| linux::stream_of(cx, &file)).flatten(),
                _ => None,
            },
            #[cfg(target_os = "linux")]
            position_suits_ring: Cell::new(is_own && !flags.contains(OFlags::DIRECT)),
            file,
        }
    }
}

impl SystemFile {
    /// The socket that reads and writes at the position go through, if any.
    pub(in crate::fs) fn stream(&self) -> Option<&Socket> {
        self.stream.as_ref()
    }

    /// The file, for other code to use.
    pub(in crate::fs) fn expose(&self) -> &File {
        #[cfg(target_os = "linux")]
        self.position_suits_ring.set(false);
        &self.file
    }

    /// The call that moves the position, for a helper to make.
    pub(in crate::fs) fn seek(&self, to: SeekFrom) -> impl FnOnce() -> io::Result<u64> + Send {
        let mut file = &self.file;
        move || file.seek(to)
    }

    /// Makes the call, and returns the bytes moved.
    #[track_caller]
    pub(in crate::fs) fn perform(
        &self,
        cx: &Cx,
        mut operation: FileOperation<'_>,
    ) -> Result<usize> {
        #[cfg(target_os = "linux")]
        if let Some(outcome) = self.perform_on_ring(cx, &mut operation) {
            return outcome;
        }
        let file = &self.file;
        if self.waits_for_peer {
            peers::make_ready(cx, file, &mut operation)?;
        }
        on_helper(cx, operation, |operation| call(file, operation))
    }
}

fn call(mut file: &File, operation: FileOperation<'_>) -> io::Result<usize> {
    match operation {
        FileOperation::Read { buffer, offset: None } => file.read(buffer),
        FileOperation::Read { buffer, offset: Some(offset) } => file.read_at(buffer, offset),
        FileOperation::Write { buffer, offset: None } => file.write(buffer),
        FileOperation::Write { buffer, offset: Some(offset) } => file.write_at(buffer, offset),
        FileOperation::Sync { data_only: true } => file.sync_data().map(|()| 0),
        FileOperation::Sync { data_only: false } => file.sync_all().map(|()| 0),
    }
}

#[cfg(target_os = "linux")]
mod linux {
    use std::os::fd::AsFd;

    use cokern::Error;
    use cokern::kernel::Wait;

    use super::{Cx, File, FileOperation, Result, Socket, SystemFile};
    use crate::blocking::may_park;
    use crate::driver::{Descriptors, Kind};

    pub(super) fn stream_of(cx: &Cx, file: &File) -> Option<Socket> {
        let (table, kind) = (Descriptors::of(cx).ok()?, Kind::of(file.as_fd()).ok()?);
        table.insert_foreign(cx, file.try_clone().ok()?.into(), kind).ok()
    }

    impl SystemFile {
        /// `None` if there is no ring, or it cannot make this call.
        #[track_caller]
        pub(super) fn perform_on_ring(
            &self,
            cx: &Cx,
            operation: &mut FileOperation<'_>,
        ) -> Option<Result<usize>> {
            use FileOperation::{Read, Write};
            let ring = Descriptors::of(cx).ok()?.engine.ring.as_ref()?;
            let uses_position =
                matches!(operation, Read { offset: None, .. } | Write { offset: None, .. });
            if !self.is_stored || uses_position && !self.position_suits_ring.get() || !may_park(cx)
            {
                return None;
            }
            let wait = Wait::new(operation.name());
            let wait = if matches!(operation, Read { .. }) { wait } else { wait.uncancellable() };
            // `WouldBlock` means that io_uring could not start a worker thread.
            Some(ring.on_file(cx, self.file.as_fd(), operation, &wait))
                .filter(|outcome| *outcome != Err(Error::WouldBlock))
        }
    }
}
