//! Opening a FIFO, which waits for its other end.
//!
//! A blocking `open` cannot just be abandoned: it would pair with the next process to open the FIFO. So the
//! task opens it non-blocking, and polls for a peer.

use std::fs::{File, Metadata, OpenOptions};
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use cokern::kernel::Wait;
use cokern::{Cx, Error, Result};
use rustix::fs::{self, Mode, OFlags};
use rustix::io::Errno;

use crate::backoff::with_backoff;
use crate::blocking::{Purpose, run_scoped};
use crate::sys::os;

pub(super) fn is_fifo(about: &Metadata) -> bool {
    about.file_type().is_fifo()
}

#[track_caller]
pub(super) fn open(cx: &Cx, path: &Path, options: &OpenOptions) -> Result<File> {
    let wait = Wait::new("File::open");
    // `OpenOptions` has no getters, so open `/dev/null` with it and read the flags back.
    let flags = fs::fcntl_getfl(options.open("/dev/null")?).map_err(os)?;
    let waits = !flags.contains(OFlags::NONBLOCK);
    let awaits_writer = waits && flags & OFlags::RWMODE == OFlags::RDONLY;
    #[cfg(not(linux_calls))]
    if awaits_writer {
        return open_on_helper(cx, path, options, wait);
    }
    let attempt = || fs::open(path, flags | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty());
    let fifo = File::from(with_backoff(cx, &wait, || {
        match run_scoped(cx, Purpose::Files, wait, attempt)? {
            Err(Errno::NXIO) if waits => Err(Error::WouldBlock),
            opened => opened.map_err(os),
        }
    })?);
    #[cfg(linux_calls)]
    if awaits_writer {
        with_backoff(cx, &wait, || has_had_writer(&fifo)?.then_some(()).ok_or(Error::WouldBlock))?;
    }
    fs::fcntl_setfl(&fifo, flags).map_err(os)?;
    Ok(fifo)
}

#[cfg(linux_calls)]
fn has_had_writer(fifo: &File) -> Result<bool> {
    use std::os::fd::AsFd;

    use rustix::pipe::{SpliceFlags, tee};
    // Unlike a read, `tee` consumes nothing. It returns zero only for an empty pipe with no writer.
    let (_reader, copy) = std::io::pipe()?;
    if tee(fifo, copy, 1, SpliceFlags::NONBLOCK) != Ok(0) {
        return Ok(true);
    }
    // A writer that has already closed again leaves `POLLHUP` set.
    crate::sys::readiness::is_ready(fifo.as_fd(), cokern::net::Direction::Read)
}

/// Other systems cannot tell a reader whether there is a writer, so a helper makes the blocking call. A
/// task that gives up ends it by briefly being the writer, if it may open the FIFO as one.
#[cfg(not(linux_calls))]
fn open_on_helper(cx: &Cx, path: &Path, options: &OpenOptions, wait: Wait<'_>) -> Result<File> {
    let (held, own_path, options) = (std::sync::Arc::new(()), path.to_owned(), options.clone());
    let is_running = std::sync::Arc::downgrade(&held);
    let open = move || (options.open(own_path), drop(held)).0;
    let opened =
        crate::blocking::run_detachable(cx, Purpose::Peers, wait, open).inspect_err(|_| {
            let both_ends = OFlags::RDWR | OFlags::NONBLOCK | OFlags::CLOEXEC;
            let pause = || cx.shield(|| cx.sleep(std::time::Duration::from_millis(1)));
            while is_running.strong_count() > 0
                && fs::open(path, both_ends, Mode::empty()).is_ok()
                && pause().is_ok()
            {}
        });
    Ok(opened??)
}
