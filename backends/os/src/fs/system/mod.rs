//! A file of the operating system, and how its calls avoid blocking the thread.
//!
//! Each system's `SystemFile` has the same methods.

#[cfg(unix)]
mod fifo;
#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod native;
#[cfg(unix)]
mod peers;

use std::path::Path;
use std::{fs, io};

use cokern::kernel::Wait;
use cokern::{Cx, Result};
use native::Opened;
pub(super) use native::SystemFile;

use super::path;
use crate::blocking::{Purpose, run_detachable, run_scoped, run_to_end};
use crate::file_operation::FileOperation;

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
            None => Opened::new(open_special(cx, path, options)?),
        };
        Ok(opened.into_file(cx, true))
    }

    pub(super) fn adopt(cx: &Cx, file: fs::File) -> Self {
        Opened::new(file).into_file(cx, false)
    }
}

/// Opens a FIFO or a device, which may wait for a peer.
#[track_caller]
fn open_special(cx: &Cx, path: &Path, options: &fs::OpenOptions) -> Result<fs::File> {
    // A failure here, such as a timeout, must not lead to the blocking call below, which a FIFO would
    // pair with its next peer.
    #[cfg(unix)]
    if super::metadata(cx, path)?.as_std().is_some_and(fifo::is_fifo) {
        return fifo::open(cx, path, options);
    }
    let (path, options) = (path.to_owned(), options.clone());
    Ok(run_detachable(cx, Purpose::Peers, Wait::new("File::open"), move || options.open(path))??)
}

/// Has a helper make `call`, and returns the bytes moved. The caller has checked for cancellation; after
/// that, only a read can be cancelled.
#[track_caller]
fn on_helper<'a>(
    cx: &Cx,
    operation: FileOperation<'a>,
    call: impl FnOnce(FileOperation<'a>) -> io::Result<usize> + Send,
) -> Result<usize> {
    let wait = Wait::new(operation.name());
    Ok(match operation {
        FileOperation::Read { .. } => run_scoped(cx, Purpose::Files, wait, || call(operation)),
        _ => run_to_end(cx, &wait, || call(operation)),
    }??)
}
