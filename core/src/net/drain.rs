//! The socket calls that end in a drain, and closing a connection without losing its last reply.

use core::hint::cold_path;
use core::panic::Location;
use core::time::Duration;

use super::{Direction, Shutdown, Socket, SocketId, SocketOption, Sockets, TcpStream};
use crate::base::{Error, Instant, LARGE_FRAME, Result, probe_stack};
use crate::kernel::{Cx, Wait};

/// In a drain, a peer that has sent nothing for this long counts as idle. Without the pause, a request
/// that is on its way would meet a closed connection, as would the first one of a new connection.
const IDLE_AFTER: Duration = Duration::from_millis(250);

#[doc(hidden)]
impl Socket {
    /// Makes a listener's `call` to the backend, with the checkpoint and the end of an `accept`.
    #[inline(always)]
    #[track_caller]
    pub fn accept<T>(
        &self,
        wait: Wait<'_>,
        call: impl Fn(&dyn Sockets, &Cx, SocketId, &Wait<'_>) -> Result<T>,
    ) -> Result<T> {
        let cx = self.cx();
        cx.checkpoint(wait.operation())?;
        cx.until_drain(|| self.in_turn(Direction::Read, wait, &call)).unwrap_or_else(|| {
            probe_stack(LARGE_FRAME);
            self.accept_in_drain(&wait, &call)
        })
    }

    /// Closing resets the connections in the queue, so it takes them all first.
    #[cold]
    #[inline(never)]
    fn accept_in_drain<T>(
        &self,
        wait: &Wait<'_>,
        call: impl Fn(&dyn Sockets, &Cx, SocketId, &Wait<'_>) -> Result<T>,
    ) -> Result<T> {
        self.in_turn(Direction::Read, *wait, |sockets, cx, id, wait| {
            match call(sockets, cx, id, &wait.until(Instant::ZERO)) {
                Err(Error::TimedOut) => {
                    self.close();
                    Err(Error::Closed)
                }
                outcome => outcome,
            }
        })
    }

    /// [`Socket::accept`] for a `call` that does not wait.
    #[cfg_attr(microcontroller, inline(never))]
    pub fn try_accept<T>(
        &self,
        call: impl FnOnce(&dyn Sockets, &Cx, SocketId) -> Result<T>,
    ) -> Result<T> {
        self.try_transfer(Direction::Read, |sockets, cx, id| match call(sockets, cx, id) {
            Err(Error::WouldBlock) if cx.is_draining() => {
                self.close();
                Err(Error::Closed)
            }
            outcome => outcome,
        })
    }

    #[inline(always)]
    #[track_caller]
    pub fn read_next_request(&self, operation: &'static str, buffer: &mut [u8]) -> Result<usize> {
        self.begin(Direction::Read, operation)?;
        if self.read_nonblocking().get() {
            cold_path();
            return self.try_read(buffer);
        }
        Ok(self.read_unless_idle(operation, buffer)?.unwrap_or(0))
    }

    /// Reads after the checkpoint, or gives `None` if the peer is idle in a drain.
    #[inline(always)]
    #[track_caller]
    fn read_unless_idle(
        &self,
        operation: &'static str,
        buffer: &mut [u8],
    ) -> Result<Option<usize>> {
        let location = Location::caller();
        let read = self.cx().until_drain(
            #[inline(always)]
            || self.read_begun(Wait::new(operation).at(location), buffer),
        );
        match read {
            Some(outcome) => outcome.map(Some),
            None => {
                probe_stack(LARGE_FRAME);
                self.read_in_drain(operation, buffer)
            }
        }
    }

    #[cold]
    #[inline(never)]
    #[track_caller]
    fn read_in_drain(&self, operation: &'static str, buffer: &mut [u8]) -> Result<Option<usize>> {
        let wait = Wait::new(operation);
        match self.cx().timeout(IDLE_AFTER, || self.read_begun(wait, buffer)) {
            Err(Error::TimedOut) => Ok(None),
            outcome => outcome.map(Some),
        }
    }
}

impl TcpStream {
    /// [`read`](Self::read), for a server that is between two requests. Once a
    /// [drain](Cx::begin_drain) has begun, it also returns zero if nothing comes for 250 ms.
    ///
    /// # Errors
    /// As [`read`](Self::read).
    #[inline(always)]
    #[track_caller]
    pub fn read_next_request(&self, buffer: &mut [u8]) -> Result<usize> {
        self.as_ref().read_next_request("TcpStream::read_next_request", buffer)
    }

    /// Closes it so that the peer gets all that was written. After a plain [`close`](Self::close),
    /// input that is unread or still to come resets the connection, which discards what is unsent.
    ///
    /// It ends the writing side, and throws input away until the peer has ended its own. In a
    /// [drain](Cx::begin_drain) it is enough that the peer has acknowledged everything, and has been
    /// silent for 250 ms. At other times a peer can keep it waiting, so put a timeout around it.
    ///
    /// # Errors
    /// As [any socket call](super#errors). One that is cancelled or times out leaves the stream open,
    /// with its writing side ended.
    #[track_caller]
    #[cfg_attr(microcontroller, inline(always))]
    pub fn close_gracefully(&self) -> Result<()> {
        probe_stack(LARGE_FRAME);
        self.discard_and_close()
    }

    #[cfg_attr(microcontroller, inline(never))]
    #[cfg_attr(not(microcontroller), inline(always))]
    #[track_caller]
    fn discard_and_close(&self) -> Result<()> {
        let (socket, mut discarded) =
            (self.as_ref(), [0; if cfg!(microcontroller) { 32 } else { 512 }]);
        let is_acknowledged = |sockets: &dyn Sockets, cx: &Cx, id| {
            // If the backend cannot tell, the peer's silence has to do.
            Ok(sockets.option(cx, id, SocketOption::Unacknowledged).unwrap_or(0) == 0)
        };
        match self.shutdown(Shutdown::Write) {
            // If the connection is over, the read says whether it was reset.
            Ok(()) | Err(Error::NotConnected) => {}
            Err(error) => return Err(error),
        }
        let operation = "TcpStream::close_gracefully";
        loop {
            socket.begin(Direction::Read, operation)?;
            match socket.read_unless_idle(operation, &mut discarded)? {
                Some(0) => break,
                None if socket.control(is_acknowledged)? => break,
                _ => {}
            }
        }
        self.close();
        Ok(())
    }
}
