//! Opening a FIFO, which waits for its other end.
//!
//! A blocking `open` cannot just be abandoned: it would pair with the next process to open the FIFO.

use std::fs::{File, Metadata, OpenOptions};
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use cokern::kernel::Wait;
use cokern::{Cx, Result};
use rustix::fs::{self, Mode, OFlags};

pub(super) fn is_fifo(about: &Metadata) -> bool {
    about.file_type().is_fifo()
}

/// A helper makes the blocking call. To end that, the task is briefly the other end itself.
#[cfg(not(linux_calls))]
#[track_caller]
pub(super) fn open(cx: &Cx, path: &Path, options: &OpenOptions) -> Result<File> {
    let both_ends = OFlags::RDWR | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let interrupt = || drop(fs::open(path, both_ends, Mode::empty()));
    let (opened, waited) = crate::blocking::run_interruptible(
        cx,
        Wait::new("File::open"),
        || options.open(path),
        interrupt,
    )?;
    waited.and(Ok(opened?))
}

/// The task opens it non-blocking, and polls for a peer.
#[cfg(linux_calls)]
#[track_caller]
pub(super) fn open(cx: &Cx, path: &Path, options: &OpenOptions) -> Result<File> {
    use cokern::Error;
    use rustix::io::Errno;

    use crate::backoff::with_backoff;
    use crate::blocking::{Purpose, run_scoped};
    use crate::sys::os;

    let wait = Wait::new("File::open");
    // `OpenOptions` has no getters, so open `/dev/null` with it and read the flags back.
    let flags = fs::fcntl_getfl(options.open("/dev/null")?).map_err(os)?;
    let waits = !flags.contains(OFlags::NONBLOCK);
    let attempt = || fs::open(path, flags | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty());
    let fifo = File::from(with_backoff(cx, &wait, || {
        match run_scoped(cx, Purpose::Files, wait, attempt)? {
            Err(Errno::NXIO) if waits => Err(Error::WouldBlock),
            opened => opened.map_err(os),
        }
    })?);
    if waits && flags & OFlags::RWMODE == OFlags::RDONLY {
        with_backoff(cx, &wait, || has_had_writer(&fifo)?.then_some(()).ok_or(Error::WouldBlock))?;
    }
    fs::fcntl_setfl(&fifo, flags).map_err(os)?;
    Ok(fifo)
}

#[cfg(linux_calls)]
fn has_had_writer(fifo: &File) -> Result<bool> {
    use std::os::fd::AsFd;

    use rustix::pipe::{self, SpliceFlags};
    // Unlike a read, `tee` consumes nothing. It returns zero only for an empty pipe with no writer.
    let (_reader, copy) = std::io::pipe()?;
    if pipe::tee(fifo, copy, 1, SpliceFlags::NONBLOCK) != Ok(0) {
        return Ok(true);
    }
    // A writer that has already closed again leaves `POLLHUP` set.
    crate::sys::readiness::is_ready(fifo.as_fd(), cokern::net::Direction::Read)
}
