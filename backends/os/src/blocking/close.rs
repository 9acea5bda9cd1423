//! Closing a socket that other code may have set to linger.

use rustix::fd::{AsFd, OwnedFd};

use super::start_detached;
use crate::sys::socket_options::lingers;

/// With `SO_LINGER`, a close blocks until the peer has everything, so a helper does it.
pub(crate) fn close_socket(fd: OwnedFd) {
    if lingers(fd.as_fd()) {
        // Windows would fail the close of a non-blocking socket, and leave it open.
        #[cfg(windows)]
        let _ = rustix::io::ioctl_fionbio(&fd, false);
        // If no helper can be started, the closure is dropped, which closes it on this thread.
        let _ = start_detached(move || drop(fd));
    }
}
