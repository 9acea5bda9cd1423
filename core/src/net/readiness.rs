//! Whether a call on a socket would wait, and where to learn that this has changed.

#[cfg(feature = "alloc")]
use alloc::rc::Rc;

use crate::base::Instant;
use crate::kernel::WaitQueue;
#[cfg(feature = "std")]
use crate::poller::Source;

/// The answer of [`Sockets::readiness`](super::Sockets::readiness).
///
/// A select that is told to wait joins the backend's queue. The backend calls
/// [`notify_all`](WaitQueue::notify_all) on it when the socket may have become ready or is closed, and
/// the select then asks again. So a needless notification is harmless, and sockets may share a queue.
#[derive(Debug)]
#[must_use]
pub struct Readiness<'a> {
    state: State<'a>,
    origin: WakeOrigin,
    until: Instant,
}

bitflags::bitflags! {
    /// Where the end of a wait may come from, besides the kernel's own tasks. It fills a word, since
    /// padding would be copied in pieces, which stalls the processor.
    #[derive(Clone, Copy, Debug)]
    pub(crate) struct WakeOrigin: usize {
        const EXTERNAL = 1;
        const POLLER = 1 << 1;
    }
}

#[derive(Debug)]
enum State<'a> {
    Ready,
    Borrowed(&'a WaitQueue),
    #[cfg(feature = "alloc")]
    Counted(Rc<WaitQueue>),
    #[cfg(feature = "std")]
    Watched(Source),
}

impl<'a> Readiness<'a> {
    #[inline]
    fn new(state: State<'a>) -> Self {
        Self { state, origin: WakeOrigin::empty(), until: Instant::NEVER }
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

    /// A call would wait, at least until the poller reports `source`, or it is
    /// [woken](crate::Cx::wake_source). The select watches it for the direction that it asked about.
    #[cfg(feature = "std")]
    #[inline]
    pub fn pending_on(source: Source) -> Self {
        Self { origin: WakeOrigin::POLLER, ..Self::new(State::Watched(source)) }
    }

    /// The notification comes from outside the kernel, as for [`Wait::external`](crate::kernel::Wait::external).
    #[inline]
    pub fn external(self) -> Self {
        Self { origin: self.origin | WakeOrigin::EXTERNAL, ..self }
    }

    /// Has the select ask again at `time`, for a change that brings no notification.
    #[inline]
    pub fn until(self, time: Instant) -> Self {
        Self { until: time, ..self }
    }

    #[inline]
    pub(crate) fn is_ready(&self) -> bool {
        matches!(self.state, State::Ready)
    }

    /// The queue to wait in, if any.
    #[inline]
    pub(crate) fn queue(&self) -> Option<&WaitQueue> {
        match &self.state {
            State::Borrowed(queue) => Some(queue),
            #[cfg(feature = "alloc")]
            State::Counted(queue) => Some(queue),
            _ => None,
        }
    }

    /// The source to wait on, if any.
    #[cfg(feature = "std")]
    pub(crate) fn source(&self) -> Option<Source> {
        if let State::Watched(source) = self.state { Some(source) } else { None }
    }

    #[inline]
    pub(crate) fn origin(&self) -> WakeOrigin {
        self.origin
    }

    #[inline]
    pub(crate) fn deadline(&self) -> Instant {
        self.until
    }
}
