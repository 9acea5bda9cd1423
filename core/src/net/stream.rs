//! The calls of a byte stream.

use core::hint::cold_path;

use super::Direction::{self, Read, Write};
use super::Socket;
use super::partial::is_giving_up;
use crate::base::{Error, Instant, LARGE_FRAME, Result, probe_stack};
use crate::kernel::Wait;

/// The calls of a byte stream, for the types that wrap one.
#[doc(hidden)]
impl Socket {
    #[inline(always)]
    #[track_caller]
    pub fn read(&self, operation: &'static str, buffer: &mut [u8]) -> Result<usize> {
        self.begin(Read, operation)?;
        if self.read_nonblocking().get() {
            cold_path();
            return self.try_read(buffer);
        }
        self.read_begun(Wait::new(operation), buffer)
    }

    /// [`Socket::read`] after its checkpoint.
    #[inline(always)]
    pub(super) fn read_begun(&self, wait: Wait<'_>, buffer: &mut [u8]) -> Result<usize> {
        self.in_turn(Read, wait, |sockets, cx, id, wait| match buffer {
            [] => Ok(0),
            _ if self.partial.is_cut(Read) => self.partial.reread(buffer, true),
            _ => sockets.recv(cx, id, buffer, wait),
        })
    }

    #[inline]
    pub fn try_read(&self, buffer: &mut [u8]) -> Result<usize> {
        self.try_transfer(Read, |sockets, cx, id| match buffer {
            [] => Ok(0),
            _ if self.partial.is_cut(Read) => self.partial.reread(buffer, true),
            _ => sockets.try_recv(cx, id, buffer),
        })
    }

    pub fn set_read_nonblocking(&self, nonblocking: bool) {
        self.read_nonblocking().set(nonblocking);
    }

    #[inline]
    #[track_caller]
    pub fn peek(&self, operation: &'static str, buffer: &mut [u8]) -> Result<usize> {
        self.transfer(Read, operation, |sockets, cx, id, wait| match buffer {
            [] => Ok(0),
            _ if self.partial.is_cut(Read) => {
                let kept = self.partial.reread(buffer, false)?;
                let rest = &mut buffer[kept..];
                if rest.is_empty() {
                    return Ok(kept);
                }
                // What has come since follows them, but is not waited for.
                match sockets.peek(cx, id, rest, &wait.until(Instant::ZERO)) {
                    Err(error) if is_giving_up(error) => Ok(kept),
                    more => Ok(kept + more?),
                }
            }
            _ => sockets.peek(cx, id, buffer, wait),
        })
    }

    #[inline]
    #[track_caller]
    pub fn read_exact(&self, operation: &'static str, buffer: &mut [u8]) -> Result<()> {
        probe_stack(LARGE_FRAME);
        self.fill(operation, buffer)
    }

    #[cfg_attr(microcontroller, inline(never))]
    #[cfg_attr(not(microcontroller), inline(always))]
    #[track_caller]
    fn fill(&self, operation: &'static str, buffer: &mut [u8]) -> Result<()> {
        self.transfer(Read, operation, |sockets, cx, id, wait| {
            self.partial.read_exact(buffer, |rest, done| {
                let total = rest.len();
                let recv = |done, wait: &Wait<'_>| sockets.recv(cx, id, &mut rest[done..], wait);
                self.in_parts(Read, wait, done, total, recv)
                    .inspect_err(|_| self.wake_selects(Read))
            })
        })
    }

    /// Whether it is in the middle of a message that was given up, which the backend does not know.
    pub fn is_cut(&self, direction: Direction) -> bool {
        self.partial.is_cut(direction)
    }

    #[inline(always)]
    #[track_caller]
    pub fn write(&self, operation: &'static str, data: &[u8]) -> Result<usize> {
        self.transfer(Write, operation, |sockets, cx, id, wait| {
            self.partial.check_write()?;
            if data.is_empty() { Ok(0) } else { sockets.send(cx, id, data, wait) }
        })
    }

    #[inline]
    pub fn try_write(&self, data: &[u8]) -> Result<usize> {
        self.try_transfer(Write, |sockets, cx, id| {
            self.partial.check_write()?;
            if data.is_empty() { Ok(0) } else { sockets.try_send(cx, id, data) }
        })
    }

    #[cfg(feature = "std")]
    #[track_caller]
    pub fn write_vectored(
        &self,
        operation: &'static str,
        data: &[std::io::IoSlice<'_>],
    ) -> Result<usize> {
        self.transfer(Write, operation, |sockets, cx, id, wait| {
            self.partial.check_write()?;
            let first = data.iter().position(|part| !part.is_empty());
            first.map_or(Ok(0), |first| sockets.send_vectored(cx, id, &data[first..], wait))
        })
    }

    #[inline(always)]
    #[track_caller]
    pub fn write_all(&self, operation: &'static str, data: &[u8]) -> Result<()> {
        self.transfer(Write, operation, |sockets, cx, id, wait| {
            self.partial.check_write()?;
            let mut done = 0;
            let send = |done, wait: &Wait<'_>| sockets.send(cx, id, &data[done..], wait);
            self.in_parts(Write, wait, &mut done, data.len(), send)
                .inspect_err(|&error| self.note_failed_write(done > 0, error))
        })
    }

    /// A formatted message is written in pieces, and can be given up between two of them.
    #[cfg(feature = "std")]
    pub fn write_fmt(
        &self,
        operation: &'static str,
        text: core::fmt::Arguments<'_>,
    ) -> std::io::Result<()> {
        use std::io;
        struct Pieces<F>(F);
        impl<F: FnMut(&[u8]) -> Result<()>> io::Write for Pieces<F> {
            fn write(&mut self, piece: &[u8]) -> io::Result<usize> {
                Ok(self.0(piece).map(|()| piece.len())?)
            }

            fn flush(&mut self) -> io::Result<()> {
                Ok(())
            }
        }
        let mut begun = false;
        let write = |piece: &[u8]| {
            self.write_all(operation, piece)
                .inspect_err(|&error| self.note_failed_write(begun, error))?;
            begun = true;
            Ok(())
        };
        io::Write::write_fmt(&mut Pieces(write), text)
    }

    /// Notes that a write has failed with `error`, and whether it had `begun` its message.
    #[cold]
    fn note_failed_write(&self, begun: bool, error: Error) {
        if self.partial.note_failed_write(begun, error) {
            self.wake_selects(Write);
        }
    }

    /// Calls `part` with the bytes `done` so far, and adds its own, until that is `total`.
    #[inline(always)]
    fn in_parts(
        &self,
        direction: Direction,
        wait: &Wait<'_>,
        done: &mut usize,
        total: usize,
        mut part: impl FnMut(usize, &Wait<'_>) -> Result<usize>,
    ) -> Result<()> {
        let mut wait = *wait;
        while *done < total {
            match part(*done, &wait)? {
                count if (1..=total - *done).contains(&count) => *done += count,
                _ if direction == Read => return Err(Error::UnexpectedEof),
                _ => return Err(Error::BrokenPipe),
            }
            if *done < total {
                wait = self.go_on(direction, wait)?;
            }
        }
        Ok(())
    }

    /// Between two parts of a long transfer. As in `std`, progress restarts the timeout.
    #[cold]
    fn go_on<'a>(&self, direction: Direction, wait: Wait<'a>) -> Result<Wait<'a>> {
        self.begin(direction, wait.operation())?;
        Ok(wait.until(self.deadline(direction)))
    }
}
