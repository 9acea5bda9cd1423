//! An open file.

use std::cell::Cell;
use std::fmt;
use std::fs::{self, Metadata, OpenOptions};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use cokern::kernel::Wait;
use cokern::net::{Direction, Socket};
use cokern::sync::{Mutex, MutexGuard};
use cokern::{Cx, Error, Result, report};
use rustix::fs::{OFlags, fcntl_getfl};

use super::path;
use crate::blocking::{Purpose, run_scoped, run_to_end};
use crate::driver::{Descriptors, FileOperation, Kind};

/// An open file, with [`Read`], [`Write`] and [`Seek`]. It has no buffer, and each call may cost a
/// round trip to a helper thread, so wrap it in a `BufReader` or `BufWriter` for small pieces.
///
/// Each method fails as its namesake in [`std::fs::File`] does, or as the [module](super) says.
/// Dropping it closes it, on the task's own thread.
#[derive(Debug)]
pub struct File {
    cx: Cx,
    file: fs::File,
    /// It is a regular file, a directory or a block device.
    is_stored: bool,
    /// For a pipe, a socket or a device: a duplicate in the kernel's descriptor table, through
    /// which reads and writes wait for readiness.
    stream: Option<Socket>,
    /// Whether io_uring may use the file position. It does not lock the position against other
    /// processes, nor advance it with `O_DIRECT`. So the file must be unshared, and without that
    /// flag.
    position_suits_ring: Cell<bool>,
    /// Held by a call that uses the position.
    position_lock: Mutex<()>,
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

    fn into_file(self, cx: &Cx, is_own: bool) -> File {
        let is_stored = self.kind == Some(Kind::Disk);
        // A non-blocking file gets no `stream`: its calls must return `WouldBlock`, not wait.
        let waits = self.kind.filter(|_| !is_stored && !self.flags.contains(OFlags::NONBLOCK));
        let adopt =
            |kind| Descriptors::adopt_foreign(cx, self.file.try_clone().ok()?.into(), kind).ok();
        File {
            cx: cx.clone(),
            is_stored,
            stream: waits.and_then(adopt),
            position_suits_ring: Cell::new(is_own && !self.flags.contains(OFlags::DIRECT)),
            position_lock: Mutex::new(()),
            file: self.file,
        }
    }
}

impl File {
    /// Opens a file to read it.
    #[track_caller]
    pub fn open(cx: &Cx, path: impl AsRef<Path>) -> Result<Self> {
        let open = |path: &Path| fs::File::open(path).map(Opened::new);
        let opened = path::read_if_stored(cx, "File::open", path.as_ref(), open)?;
        Self::or_special(cx, opened, path.as_ref(), OpenOptions::new().read(true))
    }

    /// Opens a file to write it. It is created, or else emptied.
    #[track_caller]
    pub fn create(cx: &Cx, path: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(cx, path, OpenOptions::new().write(true).create(true).truncate(true))
    }

    /// Opens a file as `options` say.
    #[track_caller]
    pub fn open_with(cx: &Cx, path: impl AsRef<Path>, options: &OpenOptions) -> Result<Self> {
        let open = |path: &Path| options.open(path).map(Opened::new);
        let opened = path::change_if_stored(cx, "File::open", path.as_ref(), open)?;
        Self::or_special(cx, opened, path.as_ref(), options)
    }

    /// Finishes an open. `None` means that `path` is a FIFO or a device, which is not open yet.
    #[track_caller]
    fn or_special(
        cx: &Cx,
        opened: Option<Opened>,
        path: &Path,
        options: &OpenOptions,
    ) -> Result<Self> {
        let opened = match opened {
            Some(opened) => opened,
            None => Opened::new(path::open_special(cx, path, options)?),
        };
        Ok(opened.into_file(cx, true))
    }

    /// Takes over a file that is open.
    pub fn from_std(cx: &Cx, file: fs::File) -> Self {
        Opened::new(file).into_file(cx, false)
    }

    /// Gives the file up, perhaps to send it to another thread.
    pub fn into_std(self) -> fs::File {
        if self.stream.is_some_and(|stream| stream.is_cut(Direction::Read)) {
            report(format_args!("`File::into_std` drops what an unfinished `read_exact` had read"));
        }
        self.file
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

    /// Blocks until the contents and the metadata are on the device.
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
        let file = &self.file;
        Ok(run_to_end(&self.cx, &Wait::new("File::set_len"), || file.set_len(size))??)
    }

    /// What is known of the file.
    #[track_caller]
    pub fn metadata(&self) -> Result<Metadata> {
        self.cx.checkpoint("File::metadata")?;
        let file = &self.file;
        Ok(run_scoped(&self.cx, Purpose::Files, Wait::new("File::metadata"), || file.metadata())??)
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
        operation.perform(&self.cx, &self.file, self.is_stored)
    }

    /// Begins a read at the position. A pipe or a device takes no lock: its read may be waiting for
    /// a write through this same `File`.
    #[track_caller]
    fn begin_read(&self) -> Result<Option<MutexGuard<'_, ()>>> {
        match self.is_stored {
            true => self.position_lock.lock(&self.cx).map(Some),
            false => self.cx.checkpoint("File::read").map(|()| None),
        }
    }

    /// Begins a call that writes `bytes` at the position, or moves it.
    #[track_caller]
    fn begin_write(&self, operation: &'static str, bytes: usize) -> Result<MutexGuard<'_, ()>> {
        self.begin_change(operation, bytes)?;
        let locked = self
            .position_lock
            .try_lock()
            .or_else(|_| self.cx.shield(|| self.position_lock.lock(&self.cx)));
        // Report it too: the caller is probably a `BufWriter`'s destructor, which discards errors.
        locked.inspect_err(|error| {
            report(format_args!("{operation} of {bytes} bytes could not wait its turn: {error}"));
        })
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
    fn at_position(&self, operation: FileOperation<'_>) -> Result<usize> {
        operation.perform(&self.cx, &self.file, self.is_stored && self.position_suits_ring.get())
    }

    /// Calls `part` with the number of bytes done so far, until that is `total`. Only the first
    /// call can be cancelled, so that the position is never left inside a record.
    fn in_parts(
        &self,
        total: usize,
        short: Error,
        mut part: impl FnMut(usize) -> Result<usize>,
    ) -> Result<()> {
        let mut done = 0;
        while done < total {
            let count = if done == 0 { part(0) } else { self.cx.shield(|| part(done)) }?;
            done += Some(count).filter(|&count| count > 0).ok_or(short)?;
        }
        Ok(())
    }
}

impl Read for &File {
    #[track_caller]
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if let Some(stream) = &self.stream {
            return Ok(stream.read("File::read", buffer)?);
        }
        let _position = self.begin_read()?;
        Ok(self.at_position(FileOperation::Read { buffer, offset: None })?)
    }

    #[track_caller]
    fn read_exact(&mut self, buffer: &mut [u8]) -> io::Result<()> {
        if let Some(stream) = &self.stream {
            return Ok(stream.read_exact("File::read", buffer)?);
        }
        let _position = self.begin_read()?;
        Ok(self.in_parts(buffer.len(), Error::UnexpectedEof, |done| {
            self.at_position(FileOperation::Read { buffer: &mut buffer[done..], offset: None })
        })?)
    }
}

impl Write for &File {
    #[track_caller]
    fn write(&mut self, buffer: &[u8]) -> io::Result<usize> {
        if let Some(stream) = &self.stream {
            return Ok(stream.write("File::write", buffer)?);
        }
        let _position = self.begin_write("File::write", buffer.len())?;
        Ok(self.at_position(FileOperation::Write { buffer, offset: None })?)
    }

    #[track_caller]
    fn write_all(&mut self, buffer: &[u8]) -> io::Result<()> {
        if let Some(stream) = &self.stream {
            return Ok(stream.write_all("File::write", buffer)?);
        }
        let _position = self.begin_write("File::write", buffer.len())?;
        Ok(self.in_parts(buffer.len(), Error::Other, |done| {
            self.at_position(FileOperation::Write { buffer: &buffer[done..], offset: None })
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
        let (_position, mut file) = (self.begin_write("File::seek", 0)?, &self.file);
        // `lseek` can block on Linux's position lock, which a slow read of a duplicate may hold.
        run_to_end(&self.cx, &Wait::new("File::seek"), move || file.seek(position))?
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

impl AsFd for File {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.position_suits_ring.set(false);
        self.file.as_fd()
    }
}
