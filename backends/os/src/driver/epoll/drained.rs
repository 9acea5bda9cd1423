//! Saving the `epoll_ctl` of a task that reads one socket again and again.
//!
//! A watch must report data that was there before it, so it normally registers its descriptor anew.
//! If the task has emptied the socket since its last watch, any data is new and has an edge. One
//! edge-triggered registration then serves all of its watches. A level-triggered one would not do:
//! if the descriptor is closed while a duplicate is open, it can neither be removed nor silenced.

use std::cell::Cell;
use std::os::fd::RawFd;

/// Stands for a series of watches for reading one socket. Between any two, the task has emptied the
/// socket, and the descriptor has not been closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Series(u64);

impl Series {
    /// A new one, whose first watch needs no such promise.
    pub fn begin() -> Self {
        LAST_SERIES.set(LAST_SERIES.get() + 1);
        Self(LAST_SERIES.get())
    }
}

/// What a task knows about the watch that it is about to start.
#[derive(Clone, Copy, Debug)]
pub struct Hint {
    /// The socket.
    pub fd: RawFd,
    /// The series that the watch belongs to.
    pub series: Series,
    /// A read has found the socket empty since the kernel last polled.
    pub is_empty: bool,
}

thread_local! {
    static LAST_SERIES: Cell<u64> = const { Cell::new(0) };
    static HINT: Cell<Option<Hint>> = const { Cell::new(None) };
}

impl Hint {
    /// Gives `hint` to the watch that `park` starts. It goes by way of the thread, because a
    /// [`Watch`](cokern::poller::Watch) has no room for it.
    pub fn during<T>(hint: Option<Self>, park: impl FnOnce() -> T) -> T {
        HINT.set(hint);
        let value = park();
        HINT.set(None);
        value
    }

    pub(super) fn take(fd: RawFd) -> Option<Self> {
        HINT.take().filter(|hint| hint.fd == fd)
    }
}

/// The registration of a [`Series`].
#[derive(Clone, Copy, Debug)]
pub(super) struct Standing {
    pub(super) series: Series,
    /// An edge has come while there was no watch.
    pub(super) missed_edge: bool,
    /// The socket has had an error, urgent data or the end of its stream. A short read no longer
    /// shows that it has nothing more to tell, so the series goes on with ordinary watches.
    pub(super) had_exception: bool,
}
