//! An open file.

use std::fs::{self, Metadata, OpenOptions};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use cokern::sync::Mutex;
use cokern::{Cx, Result};

use super::on_path;
use crate::blocking::unblock_scoped_as;
use crate::driver::FileOperation;

/// An open file, with [`Read`], [`Write`] and [`Seek`]. It has no buffer, and each call may cost a
/// round trip to a helper thread, so wrap it in a `BufReader` or `BufWriter` for small pieces.
///
/// Each method fails as its namesake in [`std::fs::File`] does, or as the [module](super) says.
/// Dropping it closes it, on the task's own thread.
#[derive(Debug)]
pub struct File {
    cx: Cx,
    file: fs::File,
    /// io_uring does not lock the position, so two calls could use the same one.
    turn: Mutex<()>,
    /// Only where there is no position, since a read may then wait for what a write brings about.
    turn_to_read: Option<Mutex<()>>,
}

/// Unlike a pipe, a socket or a terminal.
fn has_position(file: &fs::File) -> bool {
    file.metadata().is_ok_and(|about| about.is_file() || about.file_type().is_block_device())
}

impl File {
    /// Opens a file to read it.
    #[track_caller]
    pub fn open(cx: &Cx, path: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(cx, path, OpenOptions::new().read(true))
    }

    /// Opens a file to write it. It is created, or else emptied.
    #[track_caller]
    pub fn create(cx: &Cx, path: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(cx, path, OpenOptions::new().write(true).create(true).truncate(true))
    }

    /// Opens a file as `options` say.
    #[track_caller]
    pub fn open_with(cx: &Cx, path: impl AsRef<Path>, options: &OpenOptions) -> Result<Self> {
        let options = options.clone();
        let open = move |path: &Path| options.open(path).map(|file| (has_position(&file), file));
        let (has_position, file) = on_path(cx, "File::open", path.as_ref(), open)?;
        Ok(Self::new(cx, has_position, file))
    }

    /// Takes over a file that is open.
    pub fn from_std(cx: &Cx, file: fs::File) -> Self {
        Self::new(cx, has_position(&file), file)
    }

    fn new(cx: &Cx, has_position: bool, file: fs::File) -> Self {
        let turn_to_read = (!has_position).then(|| Mutex::new(()));
        Self { cx: cx.clone(), file, turn: Mutex::new(()), turn_to_read }
    }

    /// Gives the file up, perhaps to send it to another thread.
    pub fn into_std(self) -> fs::File {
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
        self.on_helper("File::set_len", |file| file.set_len(size))
    }

    /// What is known of the file.
    #[track_caller]
    pub fn metadata(&self) -> Result<Metadata> {
        self.on_helper("File::metadata", fs::File::metadata)
    }

    #[track_caller]
    fn perform(&self, operation: FileOperation<'_>) -> Result<usize> {
        operation.perform(&self.cx, &self.file)
    }

    #[track_caller]
    fn on_helper<T: Send>(
        &self,
        operation: &'static str,
        call: impl FnOnce(&fs::File) -> io::Result<T> + Send,
    ) -> Result<T> {
        let file = &self.file;
        Ok(unblock_scoped_as(&self.cx, operation, move || call(file))??)
    }
}

macro_rules! io_traits {
    ($($file:ty),*) => {$(
        impl Read for $file {
            #[track_caller]
            fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
                let _turn = self.turn_to_read.as_ref().unwrap_or(&self.turn).lock(&self.cx)?;
                Ok(self.perform(FileOperation::Read { buffer, offset: None })?)
            }
        }

        impl Write for $file {
            #[track_caller]
            fn write(&mut self, buffer: &[u8]) -> io::Result<usize> {
                let _turn = self.turn.lock(&self.cx)?;
                Ok(self.perform(FileOperation::Write { buffer, offset: None })?)
            }

            fn flush(&mut self) -> io::Result<()> {
                Ok(())
            }
        }

        impl Seek for $file {
            #[track_caller]
            fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
                let _turn = self.turn.lock(&self.cx)?;
                // It waits for the position's lock, which a duplicate's slow read may hold.
                Ok(self.on_helper("File::seek", move |mut file| file.seek(position))?)
            }
        }
    )*};
}

io_traits!(File, &File);

impl AsFd for File {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}
