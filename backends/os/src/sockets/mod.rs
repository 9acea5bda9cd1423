//! Sockets for any poller that can watch the system's descriptors.
//!
//! Every descriptor is non-blocking. A call that would block waits on its descriptor as a source, so the
//! poller knows nothing of sockets.

mod calls;
mod interface;
mod slot;
mod table;

use std::rc::Rc;

#[cfg(unix)]
pub(crate) use calls::accept;
use cokern::Shared;
use cokern::net::Sockets;
pub(crate) use slot::Kind;
pub use table::WatchedSockets;

/// TCP, UDP and host names for a [`Poller`](cokern::Poller) whose [`Source`](cokern::poller::Source) is
/// a descriptor, or on Windows a socket. On Unix it also brings pipes, Unix sockets and child processes.
///
/// ```
/// # use cokern::{Shared, net::Sockets};
/// # struct MyPoller;
/// # impl MyPoller {
/// fn sockets(&self) -> Option<Shared<dyn Sockets>> {
///     Some(cokern_os::sockets())
/// }
/// # }
/// ```
///
/// The poller's [`unwatch`](cokern::Poller::unwatch) is called before one of these is closed, so it may
/// keep them registered between watches.
pub fn sockets() -> Shared<dyn Sockets> {
    Rc::new(WatchedSockets::default()).into()
}
