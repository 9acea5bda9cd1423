//! Whether a call on a socket would wait, and where to learn that this has changed.

#[cfg(feature = "alloc")]
use alloc::rc::Rc;

use crate::base::Instant;
use crate::kernel::WaitQueue;

/// The answer of [`Sockets::readiness`](super::Sockets::readiness).
///
/// A select that is told to wait joins the backend's queue. The backend calls
/// [`notify_all`](WaitQueue::notify_all) on it when the socket may have become ready or is closed, and
/// the select then asks again. So a needless notification is harmless, and sockets may share a queue.
#[derive(Debug)]
#[must_use]
pub struct Readiness<'a> {
    state: State<'a>,
    /// 0 or 1. The padding after a `bool` would be copied in pieces, which stalls the processor.
    external: usize,
    until: Instant,
}

#[derive(Debug)]
enum State<'a> {
    Ready,
    Borrowed(&'a WaitQueue),
    #[cfg(feature = "alloc")]
    Counted(Rc<WaitQueue>),
}

impl<'a> Readiness<'a> {
    #[inline]
    fn new(state: State<'a>) -> Self {
        Self { state, external: 0, until: Instant::NEVER }
    }

    /// A call would not wait: it would move data, find the end of the stream, or fail.
    #[inline]
    pub fn ready() -> Self {
        Self::new(State::Ready)
    }

    /// A call would wait, at least until `queue` is notified.
    #[inline]
    pub fn pending(queue: &'a WaitQueue) -> Self {
        Self::new(State::Borrowed(queue))
    }

    /// [`pending`](Self::pending), for a queue that the backend cannot lend.
    #[cfg(feature = "alloc")]
    #[inline]
    pub fn pending_shared(queue: Rc<WaitQueue>) -> Self {
        Self::new(State::Counted(queue))
    }

    /// The notification comes from outside the kernel, as for [`Wait::external`](crate::kernel::Wait::external).
    #[inline]
    pub fn external(self) -> Self {
        Self { external: 1, ..self }
    }

    /// Has the select ask again at `time`, for a change that brings no notification.
    #[inline]
    pub fn until(self, time: Instant) -> Self {
        Self { until: time, ..self }
    }

    /// Where to wait, unless it is ready.
    #[inline]
    pub(crate) fn queue(&self) -> Option<&WaitQueue> {
        match &self.state {
            State::Ready => None,
            State::Borrowed(queue) => Some(queue),
            #[cfg(feature = "alloc")]
            State::Counted(queue) => Some(queue),
        }
    }

    #[inline]
    pub(crate) fn is_external(&self) -> bool {
        self.external != 0
    }

    #[inline]
    pub(crate) fn deadline(&self) -> Instant {
        self.until
    }
}
