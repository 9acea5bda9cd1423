//! What every kind of socket has: an owner for its id, timeouts, and a turn in each direction.

use core::cell::Cell;
use core::fmt;
use core::hint::cold_path;
use core::num::NonZeroU64;
use core::time::Duration;

use super::partial::PartialMessages;
use super::{Readiness, SocketId, Sockets};
use crate::base::{Error, Instant, Result};
use crate::kernel::{Alerts, Cx, Wait, WaitQueue};
use crate::poller::Interest;

/// One of the two ways in which a socket is used at the same time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Direction {
    /// Receiving or accepting.
    Read,
    /// Sending.
    Write,
}

impl From<Direction> for Interest {
    #[inline]
    fn from(direction: Direction) -> Self {
        match direction {
            Direction::Read => Self::READABLE,
            Direction::Write => Self::WRITABLE,
        }
    }
}

/// A first-come, first-served lock for one direction of a socket, with that direction's settings.
#[derive(Default)]
struct DirectionLock {
    taken: Cell<bool>,
    /// A select has asked the backend about this direction.
    selected: Cell<bool>,
    nonblocking: Cell<bool>,
    timeout_nanos: Cell<Option<NonZeroU64>>,
    /// Calls that wait for the turn, and selects that wait for it to be free.
    queue: WaitQueue,
}

/// Passes the turn on when dropped.
struct DirectionGuard<'a>(&'a DirectionLock);

impl Drop for DirectionGuard<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        #[cold]
        fn hand_over(turn: &DirectionLock) {
            Alerts::after(|alerts| turn.taken.set(turn.queue.grant_past_selects(alerts)));
        }
        if self.0.queue.is_empty() { self.0.taken.set(false) } else { hand_over(self.0) }
    }
}

/// A backend's socket of any kind, which is closed when this is dropped.
///
/// [`TcpStream`](super::TcpStream) and its like each wrap one, and convert from and into it. A
/// backend builds further kinds, such as pipes, in the same way.
pub struct Socket {
    cx: Cx,
    pub(super) id: SocketId,
    open: Cell<bool>,
    turns: [DirectionLock; 2],
    pub(super) partial: PartialMessages,
    /// What `as_fd` has lent. It stays open until this is dropped, whatever `close` does.
    #[cfg(all(feature = "std", unix))]
    pub(super) lent: core::cell::OnceCell<std::rc::Rc<std::os::fd::OwnedFd>>,
}

#[cfg(feature = "std")]
const _: () = assert!(size_of::<Socket>() <= crate::kernel::SingleWaiter::SOCKET_BYTES);

impl Socket {
    /// Takes charge of `id`, which came from [`cx.sockets()`](Cx::sockets).
    #[inline]
    pub fn new(cx: &Cx, id: SocketId) -> Self {
        Self {
            cx: cx.clone(),
            id,
            open: Cell::new(true),
            turns: Default::default(),
            partial: PartialMessages::default(),
            #[cfg(all(feature = "std", unix))]
            lent: Default::default(),
        }
    }

    /// The kernel that it belongs to.
    #[inline]
    pub fn cx(&self) -> &Cx {
        &self.cx
    }

    /// Makes a call to the backend that does not block.
    ///
    /// # Errors
    /// Those of `call`, or [`Error::Closed`].
    #[inline(always)]
    pub fn control<T>(
        &self,
        call: impl FnOnce(&dyn Sockets, &Cx, SocketId) -> Result<T>,
    ) -> Result<T> {
        if !self.open.get() {
            cold_path();
            return Err(Error::Closed);
        }
        call(self.cx.sockets()?, &self.cx, self.id)
    }

    /// Makes a call to the backend that may block: after a checkpoint, once earlier calls in
    /// `direction` are over, and with a wait that ends at that direction's timeout.
    ///
    /// # Errors
    /// Those of `call`, or as [any socket call](super#errors).
    #[inline(always)]
    #[track_caller]
    pub fn transfer<T>(
        &self,
        direction: Direction,
        operation: &'static str,
        call: impl FnOnce(&dyn Sockets, &Cx, SocketId, &Wait<'_>) -> Result<T>,
    ) -> Result<T> {
        self.begin(direction, operation)?;
        self.in_turn(direction, Wait::new(operation), call)
    }

    /// Makes a call to the backend that moves data in `direction` and does not block.
    ///
    /// # Errors
    /// Those of `call`, or [`Error::Closed`]; [`Error::WouldBlock`] while another call has the turn.
    #[inline(always)]
    pub fn try_transfer<T>(
        &self,
        direction: Direction,
        call: impl FnOnce(&dyn Sockets, &Cx, SocketId) -> Result<T>,
    ) -> Result<T> {
        let is_taken = self.turns[direction as usize].taken.get();
        self.control(
            |sockets, cx, id| if is_taken { Err(Error::WouldBlock) } else { call(sockets, cx, id) },
        )
    }

    /// Whether a call in `direction` would wait, for the backend or for its turn.
    #[inline]
    pub(crate) fn readiness(&self, direction: Direction, fresh: bool) -> Result<Readiness<'_>> {
        let turn = &self.turns[direction as usize];
        if !self.open.get() {
            return Ok(Readiness::ready());
        }
        if turn.taken.get() {
            return Ok(Readiness::pending(&turn.queue));
        }
        if self.is_cut(direction) {
            return Ok(Readiness::ready());
        }
        turn.selected.set(true);
        self.cx.sockets()?.readiness(&self.cx, self.id, direction, fresh)
    }

    /// Makes the selects that wait for the backend ask again. It cannot know that a message has been
    /// cut, which makes the socket ready.
    #[cold]
    pub(super) fn wake_selects(&self, direction: Direction) {
        if self.turns[direction as usize].selected.get()
            && let Ok(sockets) = self.cx.sockets()
            && let Ok(readiness) = sockets.readiness(&self.cx, self.id, direction, false)
        {
            readiness.queue().inspect(|queue| queue.notify_all());
            #[cfg(feature = "std")]
            readiness.source().inspect(|&source| self.cx.wake_source(source));
        }
    }

    #[inline(always)]
    #[track_caller]
    pub(super) fn begin(&self, direction: Direction, operation: &'static str) -> Result<()> {
        // The socket's buffer already bounds the bytes of a call that does not wait.
        self.cx.begin_transfer(operation, direction == Direction::Write, 0)
    }

    /// [`Socket::transfer`] after its checkpoint.
    #[inline(always)]
    pub(super) fn in_turn<T>(
        &self,
        direction: Direction,
        wait: Wait<'_>,
        call: impl FnOnce(&dyn Sockets, &Cx, SocketId, &Wait<'_>) -> Result<T>,
    ) -> Result<T> {
        let wait = wait.until(self.deadline(direction));
        let turn = &self.turns[direction as usize];
        if turn.taken.replace(true) {
            self.queue_up(turn, &wait)?;
        }
        let _held = DirectionGuard(turn);
        self.control(|sockets, cx, id| call(sockets, cx, id, &wait.with_last_try()))
            .inspect_err(|&error| self.cx.note_failure(error))
    }

    #[cold]
    fn queue_up(&self, turn: &DirectionLock, wait: &Wait<'_>) -> Result<()> {
        turn.queue.wait(&self.cx, wait)
    }

    #[inline(always)]
    pub(super) fn deadline(&self, direction: Direction) -> Instant {
        #[inline(never)]
        fn after(cx: &Cx, nanos: NonZeroU64) -> Instant {
            cx.now() + Duration::from_nanos(nanos.get())
        }
        let Some(nanos) = self.turns[direction as usize].timeout_nanos.get() else {
            return Instant::NEVER;
        };
        cold_path();
        after(&self.cx, nanos)
    }

    /// Whether `read` fails in place of waiting.
    #[inline(always)]
    pub(super) fn read_nonblocking(&self) -> &Cell<bool> {
        &self.turns[Direction::Read as usize].nonblocking
    }

    /// How long one call in `direction` may wait.
    #[inline]
    pub fn timeout(&self, direction: Direction) -> Option<Duration> {
        let nanos = self.turns[direction as usize].timeout_nanos.get()?;
        Some(Duration::from_nanos(nanos.get()))
    }

    /// Limits how long each later call in `direction` may wait.
    ///
    /// # Errors
    /// [`Error::InvalidInput`] for a duration of zero, as in `std`.
    pub fn set_timeout(&self, direction: Direction, timeout: Option<Duration>) -> Result<()> {
        let nanos = timeout.map(|timeout| (Instant::ZERO + timeout).as_nanos());
        let nanos = nanos.map(|nanos| NonZeroU64::new(nanos).ok_or(Error::InvalidInput));
        self.turns[direction as usize].timeout_nanos.set(nanos.transpose()?);
        Ok(())
    }

    /// Closes it now, without blocking. Calls that wait on it, and later ones, fail.
    pub fn close(&self) {
        if self.open.replace(false)
            && let Ok(sockets) = self.cx.sockets()
        {
            sockets.close(&self.cx, self.id);
        }
    }
}

impl AsRef<Self> for Socket {
    #[inline]
    fn as_ref(&self) -> &Self {
        self
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        #[cfg(all(feature = "std", unix))]
        self.end_borrows();
        self.close();
    }
}

impl fmt::Debug for Socket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Socket").field("id", &self.id).field("open", &self.open.get()).finish()
    }
}
