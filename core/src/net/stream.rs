//! The calls of a byte stream, and keeping it in step when one is given up halfway.

#[cfg(feature = "alloc")]
use alloc::{boxed::Box, collections::VecDeque};
use core::cell::Cell;
use core::hint::cold_path;

use super::Direction::{self, Read, Write};
use super::Socket;
use crate::base::{Error, Instant, LARGE_FRAME, Result, probe_stack};
use crate::kernel::Wait;

/// The state of a `read_exact` or a `write_all` that was given up halfway.
#[derive(Default)]
pub(super) struct PartialMessages {
    /// By direction: the last message stopped halfway.
    cut: [Cell<bool>; 2],
    /// The start of that message, unless there was no memory for it. Boxed, as it is rare.
    #[cfg(feature = "alloc")]
    #[allow(clippy::box_collection)]
    unread: Cell<Option<Box<VecDeque<u8>>>>,
}

/// Whether the caller has abandoned a call while the stream is still usable. After other errors,
/// later calls fail anyway.
fn is_giving_up(error: Error) -> bool {
    matches!(error, Error::Cancelled | Error::TimedOut | Error::Panicking)
}

impl PartialMessages {
    #[inline(always)]
    fn is_cut(&self, direction: Direction) -> bool {
        self.cut[direction as usize].get()
    }

    /// How many bytes it keeps for the next read.
    #[inline(always)]
    fn kept(&self) -> Result<usize> {
        if !self.is_cut(Read) {
            return Ok(0);
        }
        cold_path();
        #[cfg(feature = "alloc")]
        if let Some(unread) = self.unread.take() {
            let count = unread.len();
            self.unread.set(Some(unread));
            return Ok(count);
        }
        Err(Error::CutShort)
    }

    /// Adds what a `read_exact` had `taken` when it failed with `error`.
    #[cold]
    fn keep(&self, taken: &[u8], error: Error) {
        // After any other error the message is lost, as in `std`, and so is its start.
        let cut = is_giving_up(error) && (self.is_cut(Read) || !taken.is_empty());
        self.cut[Read as usize].set(cut);
        #[cfg(feature = "alloc")]
        if let Some(mut unread) =
            self.unread.take().filter(|_| cut).or_else(|| cut.then(Box::default))
            && unread.try_reserve(taken.len()).is_ok()
        {
            unread.extend(taken);
            self.unread.set(Some(unread));
        }
    }

    /// Copies what it keeps into `buffer`, and forgets it if it is `taken`.
    #[cold]
    fn reread(&self, _buffer: &mut [u8], _taken: bool) -> Result<usize> {
        #[cfg(feature = "alloc")]
        if let Some(mut unread) = self.unread.take() {
            let count = _buffer.iter_mut().zip(unread.iter()).map(|(to, from)| *to = *from).count();
            unread.drain(..if _taken { count } else { 0 });
            self.cut[Read as usize].set(!unread.is_empty());
            self.unread.set(Some(unread).filter(|unread| !unread.is_empty()));
            return Ok(count);
        }
        Err(Error::CutShort)
    }

    #[inline(always)]
    fn check_write(&self) -> Result<()> {
        if self.is_cut(Write) {
            cold_path();
            return Err(Error::CutShort);
        }
        Ok(())
    }
}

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
            // Kept bytes are copied only once the rest has come, so a retry costs only what is new.
            let (start, rest) = buffer.split_at_mut(self.partial.kept()?.min(buffer.len()));
            let (mut done, total) = (0, rest.len());
            let recv = |done, wait: &Wait<'_>| sockets.recv(cx, id, &mut rest[done..], wait);
            self.in_parts(Read, wait, &mut done, total, recv).inspect_err(|&error| {
                self.partial.keep(&rest[..done], error);
                self.wake_selects(Read);
            })?;
            if start.is_empty() { Ok(()) } else { self.partial.reread(start, true).map(drop) }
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
        if begun && is_giving_up(error) {
            self.partial.cut[Write as usize].set(true);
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
