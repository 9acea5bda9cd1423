//! The descriptor that another loop waits on.
//!
//! The ring's own would not do: deferred work does not wake those who poll it. It does raise an
//! eventfd that is registered with the ring.

use std::cell::Cell;
use std::os::fd::{AsRawFd, OwnedFd};

use cokern::Result;
use cokern::poller::Timeout;
use cokern_linux::driver::os;
use rustix::event::{EventfdFlags, eventfd};

use crate::ring::Ring;

pub(crate) struct Doorbell {
    pub(crate) fd: OwnedFd,
    /// A host has asked for the descriptor. Until then it costs nothing.
    pub(crate) exposed: Cell<bool>,
    registered: Cell<bool>,
}

impl Doorbell {
    pub(crate) fn new() -> Result<Self> {
        let fd = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK).map_err(os)?;
        Ok(Self { fd, exposed: Cell::new(false), registered: Cell::new(false) })
    }

    /// Makes the descriptor readable from when a step is due, at `next` at the latest.
    pub(crate) fn announce(&self, ring: &Ring, next: Timeout) -> Result<()> {
        ring.check_origin()?;
        if !self.registered.get() {
            ring.register_eventfd(self.fd.as_raw_fd())?;
            self.registered.set(true);
        }
        // It was also raised for completions that the step has dealt with.
        let _ = rustix::io::read(&self.fd, &mut [0; 8]);
        if next == Timeout::Immediate || ring.has_news() || ring.is_behind()? {
            return rustix::io::write(&self.fd, &1u64.to_ne_bytes()).map(drop).map_err(os);
        }
        ring.timer.set(next)
    }
}
