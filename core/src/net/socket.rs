//! What every kind of socket has: an owner for its id, timeouts, and a turn in each direction.

use core::cell::Cell;
use core::fmt;
use core::hint::cold_path;
use core::num::NonZeroU64;
use core::time::Duration;

use super::{SocketId, Sockets};
use crate::base::{Error, Instant, Result};
use crate::kernel::{Cx, Status, Wait, WaitQueue};

/// One of the two ways in which a socket is used at the same time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Direction {
    /// Receiving or accepting.
    Read,
    /// Sending.
    Write,
}

/// One task at a time has the turn, and hands it straight to the one that has waited longest.
#[derive(Default)]
struct Turn {
    taken: Cell<bool>,
    timeout_nanos: Cell<Option<NonZeroU64>>,
    queue: WaitQueue,
}

/// Passes the turn on when dropped.
struct Held<'a>(&'a Turn);

impl Drop for Held<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        #[cold]
        fn hand_over(turn: &Turn) {
            turn.queue.notify_one();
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
    id: SocketId,
    open: Cell<bool>,
    turns: [Turn; 2],
}

impl Socket {
    /// Takes charge of `id`, which came from [`cx.sockets()`](Cx::sockets).
    #[inline]
    pub fn new(cx: &Cx, id: SocketId) -> Self {
        Self { cx: cx.clone(), id, open: Cell::new(true), turns: Default::default() }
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
        self.cx.checkpoint(operation)?;
        self.in_turn(direction, Wait::new(operation), call)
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
        let _held = Held(turn);
        self.control(|sockets, cx, id| call(sockets, cx, id, &wait)).inspect_err(|&error| {
            cold_path();
            // A completion backend may get a result after its wait was cut short. The system says a
            // reset only once, so a timeout must not take that error for its own doing.
            if error != Error::Cancelled {
                self.cx.task_here().inspect(|task| task.set(Status::INTERRUPTED, false));
            }
        })
    }

    #[cold]
    fn queue_up(&self, turn: &Turn, wait: &Wait<'_>) -> Result<()> {
        turn.queue.wait(&self.cx, wait)
    }

    #[inline(always)]
    fn deadline(&self, direction: Direction) -> Instant {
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

/// The calls of a byte stream, for the types that wrap one.
#[doc(hidden)]
impl Socket {
    #[inline(always)]
    #[track_caller]
    pub fn read(&self, operation: &'static str, buffer: &mut [u8]) -> Result<usize> {
        self.transfer(Direction::Read, operation, |sockets, cx, id, wait| match buffer {
            [] => Ok(0),
            _ => sockets.recv(cx, id, buffer, wait),
        })
    }

    #[inline]
    #[track_caller]
    pub fn peek(&self, operation: &'static str, buffer: &mut [u8]) -> Result<usize> {
        self.transfer(Direction::Read, operation, |sockets, cx, id, wait| match buffer {
            [] => Ok(0),
            _ => sockets.peek(cx, id, buffer, wait),
        })
    }

    #[inline]
    #[track_caller]
    pub fn read_exact(&self, operation: &'static str, mut buffer: &mut [u8]) -> Result<()> {
        self.transfer(Direction::Read, operation, |sockets, cx, id, wait| {
            let mut wait = *wait;
            while !buffer.is_empty() {
                let count = sockets.recv(cx, id, buffer, &wait)?;
                buffer.split_off_mut(..count).filter(|_| count > 0).ok_or(Error::UnexpectedEof)?;
                if !buffer.is_empty() {
                    wait = self.go_on(Direction::Read, wait)?;
                }
            }
            Ok(())
        })
    }

    #[inline(always)]
    #[track_caller]
    pub fn write(&self, operation: &'static str, data: &[u8]) -> Result<usize> {
        self.transfer(Direction::Write, operation, |sockets, cx, id, wait| match data {
            [] => Ok(0),
            _ => sockets.send(cx, id, data, wait),
        })
    }

    #[cfg(feature = "std")]
    #[track_caller]
    pub fn write_vectored(
        &self,
        operation: &'static str,
        data: &[std::io::IoSlice<'_>],
    ) -> Result<usize> {
        self.transfer(Direction::Write, operation, |sockets, cx, id, wait| {
            let first = data.iter().position(|part| !part.is_empty());
            first.map_or(Ok(0), |first| sockets.send_vectored(cx, id, &data[first..], wait))
        })
    }

    #[inline(always)]
    #[track_caller]
    pub fn write_all(&self, operation: &'static str, mut data: &[u8]) -> Result<()> {
        self.transfer(Direction::Write, operation, |sockets, cx, id, wait| {
            let mut wait = *wait;
            while !data.is_empty() {
                let count = sockets.send(cx, id, data, &wait)?;
                data.split_off(..count).filter(|_| count > 0).ok_or(Error::BrokenPipe)?;
                if !data.is_empty() {
                    wait = self.go_on(Direction::Write, wait)?;
                }
            }
            Ok(())
        })
    }

    /// Between two parts of a long transfer. As in `std`, progress restarts the timeout.
    #[cold]
    fn go_on<'a>(&self, direction: Direction, wait: Wait<'a>) -> Result<Wait<'a>> {
        self.cx.checkpoint(wait.operation)?;
        Ok(wait.until(self.deadline(direction)))
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.close();
    }
}

impl fmt::Debug for Socket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Socket").field("id", &self.id).field("open", &self.open.get()).finish()
    }
}
