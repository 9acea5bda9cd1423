//! The cases that wait for a socket.
//!
//! A socket says whether it is ready and, if not, which queue or source to wait on. A wake decides
//! nothing: the select starts again and asks anew. All of it stays on one thread, and needs no `Waker`.

use super::case::{Case, Kind};
use crate::kernel::WaiterList;
use crate::net::{Direction, Socket};

impl<'a> Case<'a> {
    /// A read, a receive or an `accept` on `socket` would not wait: there is something to take, the
    /// stream has ended or failed, or the socket is closed. Nothing is taken, so it stays ready until a
    /// call does that. The socket's read timeout does not apply.
    ///
    /// While another task's call has the turn to read, the socket is not ready. If tasks or processes
    /// share it, one of them may get there first, so follow this with a `try_` call.
    ///
    /// The select fails with [`Unsupported`](crate::Error::Unsupported) if the backend has no
    /// [`readiness`](crate::net::Sockets::readiness), and with
    /// [`WrongContext`](crate::Error::WrongContext) if the socket belongs to another kernel.
    pub fn readable(socket: &'a impl AsRef<Socket>) -> Self {
        Self::new(Kind::Socket(socket.as_ref(), Direction::Read))
    }

    /// As [`readable`](Self::readable), for a write or a send: there is room for some bytes, or the call
    /// would fail.
    pub fn writable(socket: &'a impl AsRef<Socket>) -> Self {
        Self::new(Kind::Socket(socket.as_ref(), Direction::Write))
    }

    /// The queue in which to wait for its socket, if any.
    #[inline]
    pub(super) fn socket_list(&self) -> Option<&WaiterList> {
        Some(self.readiness.as_ref()?.queue()?.list())
    }
}

#[cfg(feature = "std")]
impl crate::Cx {
    /// Parks at most once, watching the sockets that have named a source. Starting a watch runs the
    /// poller's code, so it asks again whether the select `is_undecided`.
    #[cold]
    #[inline(never)]
    pub(super) fn park_on_sockets(
        &self,
        cases: &[Case<'_>],
        wait: crate::kernel::Wait<'_>,
        is_undecided: impl Fn() -> bool,
    ) -> crate::Result<()> {
        let watcher = |case: &Case<'_>| {
            let Kind::Socket(_, direction) = case.kind else { return None };
            Some(crate::kernel::Watcher::new(case.readiness.as_ref()?.source()?, direction.into()))
        };
        let mut watchers = std::vec::Vec::from_iter(cases.iter().filter_map(watcher));
        let mut has_parked = false;
        let is_over = || core::mem::replace(&mut has_parked, true) || !is_undecided();
        self.park_on_until(&wait, &mut watchers, is_over)
    }
}
