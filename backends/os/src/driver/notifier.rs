//! Ending a poll from another thread.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::task::Wake;

use cokern::Result;

use super::{Origin, PrivateFd};

/// An eventfd that stays open for as long as any waker for it. It is never read, so it must be
/// watched edge-triggered.
#[derive(Debug)]
pub struct Notifier {
    pub(super) fd: PrivateFd,
    origin: Origin,
}

impl Notifier {
    /// One that has not been woken.
    pub fn new(origin: Origin) -> Result<Arc<Self>> {
        Ok(Arc::new(Self { fd: PrivateFd::eventfd()?, origin }))
    }
}

impl Wake for Notifier {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if self.origin.check().is_ok() {
            self.fd.signal();
        }
    }
}

impl AsFd for Notifier {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}
