//! Calls on a path, which may name a stored file, or a FIFO or a device that waits for a peer.

use std::io;
use std::path::Path;

use cokern::kernel::Wait;
use cokern::{Cx, Result};

use crate::blocking::{Purpose, run_detachable, run_scoped};

/// Makes `call`, unless `path` is a FIFO or a character device, on which a call could block for ever.
fn if_stored<T>(path: &Path, call: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<Option<T>> {
    let waits = cfg_select! {
        unix => std::fs::metadata(path).is_ok_and(|about| {
            use std::os::unix::fs::FileTypeExt;
            about.file_type().is_fifo() || about.file_type().is_char_device()
        }),
        // Windows' pipes and devices.
        _ => path.as_os_str().as_encoded_bytes().starts_with(br"\\.\"),
    };
    (!waits).then(|| call(path)).transpose()
}

/// [`if_stored`] on a helper, for a call that changes nothing. The task can give it up at any time.
#[track_caller]
pub(super) fn read_if_stored<T: Send + 'static>(
    cx: &Cx,
    operation: &'static str,
    path: &Path,
    call: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
) -> Result<Option<T>> {
    cx.checkpoint(operation)?;
    let path = path.to_owned();
    Ok(run_detachable(cx, Purpose::Files, Wait::new(operation), move || if_stored(&path, call))??)
}

/// [`if_stored`] on a helper, for a call that may change the file. Once it has started the task
/// waits for it, since an abandoned call could overwrite a later one.
#[track_caller]
pub(super) fn change_if_stored<T: Send>(
    cx: &Cx,
    operation: &'static str,
    path: &Path,
    call: impl FnOnce(&Path) -> io::Result<T> + Send,
) -> Result<Option<T>> {
    cx.checkpoint(operation)?;
    Ok(run_scoped(cx, Purpose::Files, Wait::new(operation), || if_stored(path, call))??)
}
