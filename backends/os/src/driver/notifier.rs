//! Ending a poll from another thread.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::task::Wake;

use cokern::Result;
use rustix::event::{EventfdFlags, eventfd};

use super::{Origin, PrivateFd, os};

/// An eventfd that stays open for as long as any waker for it. It is never read, so it must be
/// watched edge-triggered.
#[derive(Debug)]
pub struct Notifier {
    fd: PrivateFd,
    origin: Origin,
}

impl Notifier {
    /// One that has not been woken.
    pub fn new(origin: Origin) -> Result<Arc<Self>> {
        let fd = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK).map_err(os)?;
        Ok(Arc::new(Self { fd: PrivateFd::new(fd)?, origin }))
    }
}

impl Wake for Notifier {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if self.origin.check().is_ok() {
            // It can fail only once the counter is full, after 2^64 wakes.
            let _ = self.fd.with(|fd| rustix::io::write(fd, &1u64.to_ne_bytes()));
        }
    }
}

impl AsFd for Notifier {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}
