//! The cases that wait for a socket.
//!
//! A socket says whether it is ready and, if not, which queue to wait in. A notification there decides
//! nothing: the select starts again and asks anew. All of it stays on one thread, and needs no `Waker`.

use super::case::{Case, Enlisted, Kind};
use crate::base::{Error, Instant, Result};
use crate::kernel::{Cx, Waiter, WaiterList};
use crate::net::{Direction, Readiness, Socket};

impl<'a> Case<'a> {
    /// A read, a receive or an `accept` on `socket` would not wait: there is something to take, the
    /// stream has ended or failed, or the socket is closed. Nothing is taken, so it stays ready until a
    /// call does that. The socket's read timeout does not apply.
    ///
    /// While another task's call has the turn to read, the socket is not ready. If tasks or processes
    /// share it, one of them may get there first, so follow this with a `try_` call.
    ///
    /// The select fails with [`Error::Unsupported`] if the backend has no
    /// [`readiness`](crate::net::Sockets::readiness), and with [`Error::WrongContext`] if the socket
    /// belongs to another kernel.
    pub fn readable(socket: &'a impl AsRef<Socket>) -> Self {
        Self::new(Kind::Socket(socket.as_ref(), Direction::Read))
    }

    /// As [`readable`](Self::readable), for a write or a send: there is room for some bytes, or the call
    /// would fail.
    pub fn writable(socket: &'a impl AsRef<Socket>) -> Self {
        Self::new(Kind::Socket(socket.as_ref(), Direction::Write))
    }

    pub(super) fn socket_is_ready(&self) -> bool {
        self.readiness.as_ref().is_some_and(|readiness| readiness.queue().is_none())
    }

    #[inline]
    pub(super) fn socket_waiter(&self) -> Option<(&WaiterList, &Waiter)> {
        match (self.readiness.as_ref()?.queue(), &self.enlisted) {
            (Some(queue), Some(Enlisted::Local(waiter))) => Some((queue.list(), waiter)),
            _ => None,
        }
    }

    pub(super) fn socket_is_external(&self) -> bool {
        self.readiness.as_ref().is_some_and(Readiness::is_external)
    }
}

/// Asks each socket whether it is ready, and returns when to ask again at the latest. `fresh` says that
/// the select will not wait.
#[inline]
pub(super) fn ask_sockets(cx: &Cx, cases: &mut [Case<'_>], fresh: bool) -> Result<Instant> {
    let mut again = Instant::NEVER;
    for case in cases {
        if let Kind::Socket(socket, direction) = case.kind {
            if socket.cx() != cx {
                return Err(Error::WrongContext);
            }
            again =
                again.min(case.readiness.insert(socket.readiness(direction, fresh)?).deadline());
        }
    }
    Ok(again)
}
