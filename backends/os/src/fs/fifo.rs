//! Opening a FIFO, which waits for its other end.
//!
//! A blocking `open` cannot be cancelled: once abandoned, it would pair with the next process to
//! open the FIFO. So the task opens it non-blocking, and polls for a peer.

use std::fs::{File, OpenOptions};
use std::path::Path;

use cokern::kernel::Wait;
use cokern::{Cx, Error, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{self, Mode, OFlags};
use rustix::io::Errno;
use rustix::pipe::{self, PipeFlags, SpliceFlags};

use crate::backoff::with_backoff;
use crate::blocking::{Purpose, run_scoped};
use crate::driver::os;

#[track_caller]
pub(super) fn open(cx: &Cx, path: &Path, options: &OpenOptions) -> Result<File> {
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

fn has_had_writer(fifo: &File) -> Result<bool> {
    // Unlike a read, `tee` consumes nothing. It returns zero only for an empty pipe with no writer.
    let (_reader, copy) = pipe::pipe_with(PipeFlags::CLOEXEC).map_err(os)?;
    if pipe::tee(fifo, copy, 1, SpliceFlags::NONBLOCK) != Ok(0) {
        return Ok(true);
    }
    // A writer that has already closed again leaves `POLLHUP` set.
    Ok(poll(&mut [PollFd::new(fifo, PollFlags::IN)], Some(&Timespec::default())) == Ok(1))
}
