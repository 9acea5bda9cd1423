//! A file of Windows. Every call is made on a helper thread.

#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::os::windows::fs::FileExt;
use std::os::windows::io::{AsRawHandle, FromRawHandle, HandleOrNull, OwnedHandle};
use std::sync::Mutex;

use cokern::kernel::Wait;
use cokern::net::Socket;
use cokern::{Cx, Result};
use windows_sys::Wdk::Foundation::OBJECT_ATTRIBUTES;
use windows_sys::Wdk::Storage::FileSystem::{FILE_SYNCHRONOUS_IO_NONALERT, NtOpenFile};
use windows_sys::Win32::Foundation::{RtlNtStatusToDosError, UNICODE_STRING};
use windows_sys::Win32::Storage::FileSystem::{
    FILE_APPEND_DATA, FILE_SHARE_DELETE, FILE_SHARE_READ, FILE_SHARE_WRITE, FILE_TYPE_DISK,
    GetFileType, SYNCHRONIZE,
};
use windows_sys::Win32::System::IO::{CancelSynchronousIo, IO_STATUS_BLOCK};
use windows_sys::Win32::System::Threading::{GetCurrentThreadId, OpenThread, THREAD_TERMINATE};

use super::on_helper;
use crate::blocking::run_interruptible;
use crate::file_operation::FileOperation;
use crate::sync::lock;

#[derive(Debug)]
pub(in crate::fs) struct SystemFile {
    pub(in crate::fs) file: File,
    /// It is on a disk.
    pub(in crate::fs) is_stored: bool,
    /// Held by each call on a stored file, since one at an offset moves the position until it has put
    /// that back. Windows makes the calls on a handle one at a time anyway.
    position: Mutex<()>,
}

pub(super) struct Opened(SystemFile);

impl Opened {
    pub(super) fn new(file: File) -> Self {
        // SAFETY: the handle is open.
        let is_stored = unsafe { GetFileType(file.as_raw_handle()) } == FILE_TYPE_DISK;
        Self(SystemFile { file, is_stored, position: Mutex::default() })
    }

    pub(super) fn into_file(self, _: &Cx, _is_own: bool) -> SystemFile {
        self.0
    }
}

impl SystemFile {
    pub(in crate::fs) fn stream(&self) -> Option<&Socket> {
        None
    }

    pub(in crate::fs) fn seek(&self, to: SeekFrom) -> impl FnOnce() -> io::Result<u64> + Send {
        move || {
            let _position = lock(&self.position);
            (&self.file).seek(to)
        }
    }

    #[track_caller]
    pub(in crate::fs) fn perform(&self, cx: &Cx, operation: FileOperation<'_>) -> Result<usize> {
        match operation {
            FileOperation::Read { buffer: [], offset: None } if !self.is_stored => Ok(0),
            FileOperation::Read { buffer, offset: None } if !self.is_stored => {
                self.read_from_peer(cx, buffer)
            }
            _ => on_helper(cx, operation, |operation| self.call(operation)),
        }
    }

    fn call(&self, operation: FileOperation<'_>) -> io::Result<usize> {
        let (mut file, _position) = (&self.file, self.is_stored.then(|| lock(&self.position)));
        match operation {
            FileOperation::Read { buffer, offset: None } => file.read(buffer),
            FileOperation::Write { buffer, offset: None } => file.write(buffer),
            FileOperation::Read { buffer, offset: Some(offset) } => {
                keeping_position(file, || file.seek_read(buffer, offset))
            }
            FileOperation::Write { buffer, offset: Some(offset) } => {
                keeping_position(file, || file.seek_write(buffer, offset))
            }
            FileOperation::Sync { .. } => sync(file).map(|()| 0),
        }
    }

    /// Reads a pipe or a console. If the task gives up, the helper's call is cancelled.
    #[track_caller]
    fn read_from_peer(&self, cx: &Cx, buffer: &mut [u8]) -> Result<usize> {
        // The helper, for as long as it is in this read and in no other work.
        let reader = Mutex::new(None);
        let read = || {
            *lock(&reader) = Some(current_thread()?);
            let outcome = (&self.file).read(buffer);
            *lock(&reader) = None;
            outcome
        };
        let interrupt = || {
            if let Some(thread) = &*lock(&reader) {
                // SAFETY: the handle is open.
                unsafe { CancelSynchronousIo(thread.as_raw_handle()) };
            }
        };
        match run_interruptible(cx, Wait::new("File::read"), read, interrupt)? {
            (Ok(count @ 1..), _) => Ok(count),
            (outcome, waited) => waited.and_then(|()| Ok(outcome?)),
        }
    }
}

/// A handle through which another thread can cancel this one's call.
fn current_thread() -> io::Result<OwnedHandle> {
    // SAFETY: the handle is new, or null.
    let handle = unsafe {
        HandleOrNull::from_raw_handle(OpenThread(THREAD_TERMINATE, 0, GetCurrentThreadId()))
    };
    handle.try_into().map_err(|_| io::Error::last_os_error())
}

fn keeping_position(
    mut file: &File,
    call: impl FnOnce() -> io::Result<usize>,
) -> io::Result<usize> {
    let position = file.stream_position()?;
    let outcome = call();
    file.seek(SeekFrom::Start(position)).and(outcome)
}

/// Windows syncs only through a handle that may write, which that of a directory is not.
fn sync(file: &File) -> io::Result<()> {
    match file.sync_all() {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            reopen_to_append(file)?.sync_all()
        }
        outcome => outcome,
    }
}

/// Opens the empty name relative to `file`, which is that file. `ReOpenFile` refuses a directory.
fn reopen_to_append(file: &File) -> io::Result<File> {
    let name = UNICODE_STRING::default();
    let attributes = OBJECT_ATTRIBUTES {
        Length: size_of::<OBJECT_ATTRIBUTES>() as u32,
        RootDirectory: file.as_raw_handle(),
        ObjectName: &name,
        ..OBJECT_ATTRIBUTES::default()
    };
    let (mut handle, mut block) = (std::ptr::null_mut(), IO_STATUS_BLOCK::default());
    let (access, sharing) =
        (FILE_APPEND_DATA | SYNCHRONIZE, FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE);
    // SAFETY: the pointers are to locals, and after a success the handle is new.
    unsafe {
        match NtOpenFile(
            &mut handle,
            access,
            &attributes,
            &mut block,
            sharing,
            FILE_SYNCHRONOUS_IO_NONALERT,
        ) {
            0.. => Ok(File::from_raw_handle(handle)),
            status => {
                Err(io::Error::from_raw_os_error(RtlNtStatusToDosError(status).cast_signed()))
            }
        }
    }
}
