//! Waiting for a blocking pipe or terminal, where the backend cannot.
//!
//! A helper waits with `select`, since macOS' `poll` and `kqueue` do not work on terminals and miss the
//! end of a FIFO.

#![allow(unsafe_code)]

use std::fs::File;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use cokern::kernel::Wait;
use cokern::net::Direction::{self, Read, Write};
use cokern::{Cx, Result};
use rustix::event::{FdSetElement, Timespec, fd_set_insert, fd_set_num_elements, select};
use rustix::io::Errno;

use crate::blocking::{may_park, run_interruptible};
use crate::file_operation::FileOperation;

/// How soon the helper notices that the task has given up.
const SLICE: Timespec = Timespec { tv_sec: 0, tv_nsec: 50_000_000 };

/// Parks until `operation` would not block, and shortens a write to what is sure to fit.
#[track_caller]
pub(super) fn make_ready(cx: &Cx, file: &File, operation: &mut FileOperation<'_>) -> Result<()> {
    let direction = match operation {
        FileOperation::Read { buffer, offset: None } if !buffer.is_empty() => Read,
        FileOperation::Write { buffer, offset: None } if !buffer.is_empty() => {
            *buffer = &buffer[..buffer.len().min(libc::PIPE_BUF)];
            Write
        }
        _ => return Ok(()),
    };
    if !may_park(cx) || is_ready(file, direction, Timespec::default()) {
        return Ok(());
    }
    let given_up = AtomicBool::new(false);
    let watch = || {
        while !given_up.load(Relaxed) {
            if is_ready(file, direction, SLICE) {
                break;
            }
        }
    };
    run_interruptible(cx, Wait::new(operation.name()), watch, || given_up.store(true, Relaxed))?.1
}

/// After an error it says yes, so that the call itself reports that.
fn is_ready(file: &File, direction: Direction, timeout: Timespec) -> bool {
    let fd = file.as_raw_fd();
    let mut set = vec![FdSetElement::default(); fd_set_num_elements(1, fd + 1)];
    fd_set_insert(&mut set, fd);
    let (reads, writes) =
        if direction == Read { (Some(&mut *set), None) } else { (None, Some(&mut *set)) };
    // SAFETY: the only descriptor in the set is open.
    !matches!(
        unsafe { select(fd + 1, reads, writes, None, Some(&timeout)) },
        Ok(0) | Err(Errno::INTR)
    )
}
