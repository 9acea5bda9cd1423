//! Waiting until Linux has taken a ring down.
//!
//! It does that some tens of milliseconds after the last close, and then interrupts the thread that used the
//! ring, as a signal would. Whatever call that thread had gone on to make would fail with `EINTR`.

use std::os::fd::{AsRawFd, OwnedFd};
use std::time::{Duration, Instant};

use cokern::Result;
use cokern_linux::driver::{Origin, os};
use io_uring::IoUring;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::pipe::{PipeFlags, pipe_with};

/// The ring outlasts this if the child of a `fork` still has it.
const LONGEST_WAIT: Duration = Duration::from_millis(500);

/// The reading end of a pipe whose writing end only the ring has. Linux closes that last of all.
pub(crate) struct Teardown {
    pipe: OwnedFd,
    origin: Origin,
}

impl Teardown {
    /// Drop it after `ring`.
    pub(crate) fn of(ring: &IoUring, origin: Origin) -> Result<Self> {
        let (pipe, writer) = pipe_with(PipeFlags::CLOEXEC).map_err(os)?;
        ring.submitter().register_files(&[writer.as_raw_fd()]).map_err(crate::ring::refusal)?;
        Ok(Self { pipe, origin })
    }
}

impl Drop for Teardown {
    fn drop(&mut self) {
        let start = Instant::now();
        while self.origin.check().is_ok()
            && let Ok(left) = LONGEST_WAIT.saturating_sub(start.elapsed()).try_into()
            && poll(&mut [PollFd::new(&self.pipe, PollFlags::IN)], Some(&left)) == Err(Errno::INTR)
        {
        }
    }
}
