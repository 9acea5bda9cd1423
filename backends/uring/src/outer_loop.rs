//! The descriptor that an outer event loop waits on.
//!
//! The ring's own descriptor does not become readable for deferred work, but an eventfd that is
//! registered with the ring does.

use std::cell::Cell;
use std::os::fd::{AsRawFd, OwnedFd};

use cokern::Result;
use cokern::poller::Timeout;
use cokern_os::backend::os;
use cokern_os::driver::above_standard_streams;
use rustix::event::{EventfdFlags, eventfd};

use crate::ring::Ring;

pub(crate) struct OuterLoopFd {
    pub(crate) fd: OwnedFd,
    /// `as_fd` has been called. Until then the eventfd is not registered, and costs nothing.
    pub(crate) exposed: Cell<bool>,
    registered: Cell<bool>,
}

impl OuterLoopFd {
    pub(crate) fn new() -> Result<Self> {
        let fd = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK).map_err(os)?;
        let fd = above_standard_streams(fd)?;
        Ok(Self { fd, exposed: Cell::new(false), registered: Cell::new(false) })
    }

    /// Makes the descriptor readable when the next step is due, at `next` at the latest.
    pub(crate) fn announce_next_step(&self, ring: &Ring, next: Timeout) -> Result<()> {
        ring.check_origin()?;
        if !self.registered.get() {
            ring.register_eventfd(self.fd.as_raw_fd())?;
            self.registered.set(true);
        }
        // Reset it: it was also signalled for completions that this step has already handled.
        let _ = rustix::io::read(&self.fd, &mut [0; 8]);
        if next == Timeout::Immediate || ring.has_events() || ring.is_behind()? {
            return rustix::io::write(&self.fd, &1u64.to_ne_bytes()).map(drop).map_err(os);
        }
        ring.timer.set(next)
    }
}
