//! An open file.

use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::{fmt, fs};

use cokern::kernel::Wait;
use cokern::machine::{FileId, Files};
use cokern::net::{Direction, PartialMessages, Socket};
use cokern::sync::{Mutex, MutexGuard};
use cokern::{Cx, Error, Result, report};

use super::system::SystemFile;
use super::{AnyOpenOptions, Metadata, OpenOptions};
use crate::blocking::{Purpose, run_scoped, run_to_end};
use crate::file_operation::FileOperation;

/// An open file, with [`Read`], [`Write`] and [`Seek`]. It has no buffer, and each call may cost a
/// round trip to a helper thread, so wrap it in a `BufReader` or `BufWriter` for small pieces.
///
/// Each method fails as its namesake in [`std::fs::File`] does, or as the [module](super) says.
/// Dropping it closes it, on the task's own thread.
#[derive(Debug)]
pub struct File {
    cx: Cx,
    backing: Backing,
    /// Held by a call that uses the position.
    position_lock: Mutex<()>,
    /// Held by a read of a pipe or a device, or two could be told of the same byte, and one would block.
    reader_lock: Mutex<()>,
    /// For a pipe or a device without a [`stream`](Self::stream), which keeps its own.
    partial: PartialMessages,
}

#[derive(Debug)]
enum Backing {
    System(SystemFile),
    Machine(MachineFile),
}

/// A file on the disk of the kernel's `Machine`.
#[derive(Debug)]
struct MachineFile(Cx, FileId);

impl MachineFile {
    fn files(&self) -> &dyn Files {
        self.0.files().expect("the machine has opened it")
    }
}

impl Drop for MachineFile {
    fn drop(&mut self) {
        self.files().close(self.1);
    }
}

impl File {
    fn new(cx: &Cx, backing: Backing) -> Self {
        let (position_lock, reader_lock) = (Mutex::new(()), Mutex::new(()));
        Self {
            cx: cx.clone(),
            backing,
            position_lock,
            reader_lock,
            partial: PartialMessages::default(),
        }
    }

    /// Opens a file to read it, or a directory to [sync](Self::sync_all) it.
    #[track_caller]
    pub fn open(cx: &Cx, path: impl AsRef<Path>) -> Result<Self> {
        Self::open_as(cx, path.as_ref(), OpenOptions::new().read(true), false)
    }

    /// Opens a file to write it. It is created, or else emptied.
    #[track_caller]
    pub fn create(cx: &Cx, path: impl AsRef<Path>) -> Result<Self> {
        Self::options().write(true).create(true).truncate(true).open(cx, path)
    }

    /// Creates a file to read and write it. It must not exist.
    #[track_caller]
    pub fn create_new(cx: &Cx, path: impl AsRef<Path>) -> Result<Self> {
        Self::options().read(true).write(true).create_new(true).open(cx, path)
    }

    /// The same as [`OpenOptions::new`].
    pub fn options() -> OpenOptions {
        OpenOptions::new()
    }

    /// Opens a file as `options` say.
    #[track_caller]
    pub fn open_with(
        cx: &Cx,
        path: impl AsRef<Path>,
        options: &impl AnyOpenOptions,
    ) -> Result<Self> {
        Self::open_as(cx, path.as_ref(), options, true)
    }

    #[track_caller]
    fn open_as(cx: &Cx, path: &Path, options: &impl AnyOpenOptions, changes: bool) -> Result<Self> {
        let Some(files) = cx.files() else {
            let file = SystemFile::open(cx, path, &options.for_system(), changes)?;
            return Ok(Self::new(cx, Backing::System(file)));
        };
        cx.checkpoint("File::open")?;
        let id = files.open(cx, path, &options.for_machine()?, &Wait::new("File::open"))?;
        Ok(Self::new(cx, Backing::Machine(MachineFile(cx.clone(), id))))
    }

    /// Takes over a file that is open. In a simulation, calls on it fail with [`Error::Unsupported`].
    pub fn from_std(cx: &Cx, file: fs::File) -> Self {
        Self::new(cx, Backing::System(SystemFile::adopt(cx, file)))
    }

    /// Gives the file up, perhaps to send it to another thread.
    ///
    /// # Panics
    /// If it is on a simulated disk.
    #[track_caller]
    pub fn into_std(self) -> fs::File {
        if self.partial.is_cut(Direction::Read)
            || self.stream().is_some_and(|stream| stream.is_cut(Direction::Read))
        {
            report(format_args!("`File::into_std` drops what an unfinished `read_exact` had read"));
        }
        let Backing::System(SystemFile { file, .. }) = self.backing else { no_descriptor() };
        file
    }

    /// Reads from `offset`, and returns the number of bytes. The position stays.
    #[track_caller]
    pub fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<usize> {
        self.perform(FileOperation::Read { buffer, offset: Some(offset) })
    }

    /// Writes at `offset`, and returns the number of bytes. The position stays.
    #[track_caller]
    pub fn write_at(&self, buffer: &[u8], offset: u64) -> Result<usize> {
        self.perform(FileOperation::Write { buffer, offset: Some(offset) })
    }

    /// Blocks until the contents and the metadata are on the device. For a directory, those are its
    /// names.
    #[track_caller]
    pub fn sync_all(&self) -> Result<()> {
        self.perform(FileOperation::Sync { data_only: false }).map(drop)
    }

    /// Blocks until the contents are on the device.
    #[track_caller]
    pub fn sync_data(&self) -> Result<()> {
        self.perform(FileOperation::Sync { data_only: true }).map(drop)
    }

    /// Shortens the file, or extends it with zeroes.
    #[track_caller]
    pub fn set_len(&self, size: u64) -> Result<()> {
        self.begin_change("File::set_len", 0)?;
        let (cx, wait) = (&self.cx, &Wait::new("File::set_len"));
        match &self.backing {
            Backing::System(SystemFile { file, .. }) => {
                Ok(run_to_end(cx, wait, || file.set_len(size))??)
            }
            Backing::Machine(file) => file.files().set_len(cx, file.1, size, wait),
        }
    }

    /// What is known of the file.
    #[track_caller]
    pub fn metadata(&self) -> Result<Metadata> {
        self.cx.checkpoint("File::metadata")?;
        let (cx, wait) = (&self.cx, Wait::new("File::metadata"));
        Ok(match &self.backing {
            Backing::System(SystemFile { file, .. }) => {
                run_scoped(cx, Purpose::Files, wait, || file.metadata())??.into()
            }
            Backing::Machine(file) => file.files().file_status(cx, file.1, &wait)?.into(),
        })
    }

    fn stream(&self) -> Option<&Socket> {
        match &self.backing {
            Backing::System(file) => file.stream(),
            Backing::Machine(_) => None,
        }
    }

    /// Whether it is a pipe or a device.
    fn has_peer(&self) -> bool {
        matches!(self.backing, Backing::System(SystemFile { is_stored: false, .. }))
    }

    /// Checks for cancellation, and performs a call that does not use the position.
    #[track_caller]
    fn perform(&self, operation: FileOperation<'_>) -> Result<usize> {
        match &operation {
            FileOperation::Read { .. } => self.cx.checkpoint(operation.name()),
            FileOperation::Write { buffer, .. } => {
                self.begin_change(operation.name(), buffer.len())
            }
            FileOperation::Sync { .. } => self.begin_change(operation.name(), 0),
        }?;
        self.call(operation)
    }

    /// Begins a read at the position. A pipe or a device has a lock for reads alone: one may be waiting
    /// for a write through this same `File`.
    #[track_caller]
    fn begin_read(&self) -> Result<MutexGuard<'_, ()>> {
        self.cx.checkpoint("File::read")?;
        let lock = if self.has_peer() { &self.reader_lock } else { &self.position_lock };
        match lock.try_lock() {
            Ok(guard) => Ok(guard),
            Err(_) => lock.lock(&self.cx),
        }
    }

    /// Begins a call that writes `bytes` at the position, or moves it.
    #[track_caller]
    fn begin_write(&self, operation: &'static str, bytes: usize) -> Result<MutexGuard<'_, ()>> {
        self.begin_change(operation, bytes)?;
        let (cx, lock) = (&self.cx, &self.position_lock);
        let locked = match lock.try_lock() {
            Ok(locked) => locked,
            // The write that holds the lock may be waiting for a peer that never comes.
            Err(_) if self.has_peer() => lock.lock(cx)?,
            // Report it too: the caller is probably a `BufWriter`'s destructor, which discards errors.
            Err(_) => cx.shield(|| lock.lock(cx)).inspect_err(|error| {
                report(format_args!(
                    "{operation} of {bytes} bytes could not wait its turn: {error}"
                ));
            })?,
        };
        self.partial.check_write().map(|()| locked)
    }

    /// The cancellation check for a call that changes the file. It passes outside a task, since a
    /// `BufWriter` may be dropped, and so flushed, there.
    #[track_caller]
    fn begin_change(&self, operation: &'static str, bytes: usize) -> Result<()> {
        match self.cx.task_id() {
            Some(_) => self.cx.begin_transfer(operation, true, bytes),
            None => Ok(()),
        }
    }

    #[track_caller]
    fn call(&self, operation: FileOperation<'_>) -> Result<usize> {
        let file = match &self.backing {
            Backing::System(file) => return file.perform(&self.cx, operation),
            Backing::Machine(file) => file,
        };
        let (files, id, cx, wait) = (file.files(), file.1, &self.cx, &Wait::new(operation.name()));
        match operation {
            FileOperation::Read { buffer, offset } => files.read(cx, id, buffer, offset, wait),
            FileOperation::Write { buffer, offset } => files.write(cx, id, buffer, offset, wait),
            FileOperation::Sync { .. } => files.sync(cx, id, wait).map(|()| 0),
        }
    }

    /// Calls `part` with the bytes `done` so far, and adds its own, until that is `total`. On a stored file
    /// only the first call can be cancelled, so that the position is never left inside a record.
    fn in_parts(
        &self,
        done: &mut usize,
        total: usize,
        short: Error,
        mut part: impl FnMut(usize) -> Result<usize>,
    ) -> Result<()> {
        while *done < total {
            let is_shielded = *done > 0 && !self.has_peer();
            let count = if is_shielded { self.cx.shield(|| part(*done)) } else { part(*done) }?;
            *done += Some(count).filter(|&count| count > 0).ok_or(short)?;
        }
        Ok(())
    }
}

impl Read for &File {
    #[track_caller]
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if let Some(stream) = self.stream() {
            return Ok(stream.read("File::read", buffer)?);
        }
        let _position = self.begin_read()?;
        if self.partial.is_cut(Direction::Read) {
            return Ok(self.partial.reread(buffer, true)?);
        }
        Ok(self.call(FileOperation::Read { buffer, offset: None })?)
    }

    #[track_caller]
    fn read_exact(&mut self, buffer: &mut [u8]) -> io::Result<()> {
        if let Some(stream) = self.stream() {
            return Ok(stream.read_exact("File::read", buffer)?);
        }
        let _position = self.begin_read()?;
        let fill = |buffer: &mut [u8], done: &mut usize| {
            self.in_parts(done, buffer.len(), Error::UnexpectedEof, |done| {
                self.call(FileOperation::Read { buffer: &mut buffer[done..], offset: None })
            })
        };
        Ok(if self.has_peer() {
            self.partial.read_exact(buffer, fill)
        } else {
            fill(buffer, &mut 0)
        }?)
    }
}

impl Write for &File {
    #[track_caller]
    fn write(&mut self, buffer: &[u8]) -> io::Result<usize> {
        if let Some(stream) = self.stream() {
            return Ok(stream.write("File::write", buffer)?);
        }
        let _position = self.begin_write("File::write", buffer.len())?;
        Ok(self.call(FileOperation::Write { buffer, offset: None })?)
    }

    #[track_caller]
    fn write_all(&mut self, buffer: &[u8]) -> io::Result<()> {
        if let Some(stream) = self.stream() {
            return Ok(stream.write_all("File::write", buffer)?);
        }
        let _position = self.begin_write("File::write", buffer.len())?;
        let mut done = 0;
        let written = self.in_parts(&mut done, buffer.len(), Error::Other, |done| {
            self.call(FileOperation::Write { buffer: &buffer[done..], offset: None })
        });
        Ok(written.inspect_err(|&error| {
            self.partial.note_failed_write(done > 0 && self.has_peer(), error);
        })?)
    }

    /// In one piece, so that giving up leaves no part of a line.
    #[track_caller]
    fn write_fmt(&mut self, text: fmt::Arguments<'_>) -> io::Result<()> {
        self.write_all(fmt::format(text).as_bytes())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Seek for &File {
    #[track_caller]
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        let _position = self.begin_write("File::seek", 0)?;
        match &self.backing {
            // It can block on the position's lock, which a slow read may hold.
            Backing::System(file) => {
                run_to_end(&self.cx, &Wait::new("File::seek"), file.seek(position))?
            }
            Backing::Machine(file) => Ok(file.files().seek(file.1, position)?),
        }
    }
}

/// Implements a trait for `File` by its implementation for `&File`.
macro_rules! by_reference {
    ($trait:ident: $($method:ident($($argument:ident: $type:ty)?) -> $output:ty;)*) => {
        impl $trait for File {$(
            #[track_caller]
            fn $method(&mut self $(, $argument: $type)?) -> io::Result<$output> {
                (&*self).$method($($argument)?)
            }
        )*}
    };
}

by_reference! { Read:
    read(buffer: &mut [u8]) -> usize;
    read_exact(buffer: &mut [u8]) -> ();
}
by_reference! { Write:
    write(buffer: &[u8]) -> usize;
    write_all(buffer: &[u8]) -> ();
    write_fmt(text: fmt::Arguments<'_>) -> ();
    flush() -> ();
}
by_reference! { Seek:
    seek(position: SeekFrom) -> u64;
}

/// It panics for a file on a simulated disk.
#[cfg(unix)]
impl std::os::fd::AsFd for File {
    #[track_caller]
    fn as_fd(&self) -> std::os::fd::BorrowedFd<'_> {
        let Backing::System(file) = &self.backing else { no_descriptor() };
        file.expose().as_fd()
    }
}

/// It panics for a file on a simulated disk.
#[cfg(windows)]
impl std::os::windows::io::AsHandle for File {
    #[track_caller]
    fn as_handle(&self) -> std::os::windows::io::BorrowedHandle<'_> {
        let Backing::System(file) = &self.backing else { no_descriptor() };
        file.file.as_handle()
    }
}

#[track_caller]
fn no_descriptor() -> ! {
    panic!("this file has no descriptor: it is on a simulated disk")
}
