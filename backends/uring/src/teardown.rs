//! Waiting until Linux has taken a ring down.
//!
//! Linux does that some tens of milliseconds after the last close, and then interrupts the thread
//! that used the ring, as a signal would. An unrelated call of that thread could fail with `EINTR`.

use std::os::fd::{AsRawFd, OwnedFd};
use std::time::{Duration, Instant};

use cokern::Result;
use cokern_os::backend::Origin;
use cokern_os::backend::os;
use cokern_os::driver::above_standard_streams;
use io_uring::IoUring;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::pipe::{PipeFlags, pipe_with};

/// The wait needs a limit because the child of a `fork` can keep the ring open.
const LONGEST_WAIT: Duration = Duration::from_millis(500);

/// The read end of a pipe whose write end only the ring holds. Linux closes that as the last step
/// of the teardown, which makes this end readable.
pub(crate) struct Teardown {
    pipe: OwnedFd,
    origin: Origin,
}

impl Teardown {
    /// Drop it after `ring`.
    pub(crate) fn of(ring: &IoUring, origin: Origin) -> Result<Self> {
        let (pipe, writer) = pipe_with(PipeFlags::CLOEXEC).map_err(os)?;
        ring.submitter().register_files(&[writer.as_raw_fd()]).map_err(crate::ring::setup_error)?;
        Ok(Self { pipe: above_standard_streams(pipe)?, origin })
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
