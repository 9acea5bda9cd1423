//! Keeping a byte stream in step when a message is given up halfway.

#[cfg(feature = "alloc")]
use alloc::{boxed::Box, collections::VecDeque};
use core::cell::Cell;
use core::fmt;
use core::hint::cold_path;

use super::Direction::{self, Read, Write};
use crate::base::{Error, Result};

/// The state of a `read_exact` or a `write_all` that was given up halfway.
#[derive(Default)]
pub struct PartialMessages {
    /// By direction: the last message stopped halfway.
    cut: [Cell<bool>; 2],
    /// The start of that message, unless there was no memory for it. Boxed, as it is rare.
    #[cfg(feature = "alloc")]
    #[allow(clippy::box_collection)]
    unread: Cell<Option<Box<VecDeque<u8>>>>,
}

/// Whether the caller has abandoned a call while the stream is still usable. After other errors,
/// later calls fail anyway.
pub(super) fn is_giving_up(error: Error) -> bool {
    matches!(error, Error::Cancelled | Error::TimedOut | Error::Panicking)
}

impl PartialMessages {
    /// Whether the last message in `direction` stopped halfway.
    #[inline(always)]
    pub fn is_cut(&self, direction: Direction) -> bool {
        self.cut[direction as usize].get()
    }

    /// Fills `buffer` with what it keeps, and has `fill` read the rest and count the bytes as they come.
    #[inline(always)]
    pub fn read_exact(
        &self,
        buffer: &mut [u8],
        fill: impl FnOnce(&mut [u8], &mut usize) -> Result<()>,
    ) -> Result<()> {
        // Kept bytes are copied only once the rest has come, so a retry costs only what is new.
        let (start, rest) = buffer.split_at_mut(self.kept()?.min(buffer.len()));
        let mut done = 0;
        fill(rest, &mut done).inspect_err(|&error| self.keep(&rest[..done], error))?;
        if start.is_empty() { Ok(()) } else { self.reread(start, true).map(drop) }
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
    pub fn reread(&self, _buffer: &mut [u8], _taken: bool) -> Result<usize> {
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

    /// Fails once a message has been cut.
    #[inline(always)]
    pub fn check_write(&self) -> Result<()> {
        if self.is_cut(Write) {
            cold_path();
            return Err(Error::CutShort);
        }
        Ok(())
    }

    /// Notes that a write has failed with `error`, after it had `begun` its message or before. Returns
    /// whether that has cut the message.
    #[inline]
    pub fn note_failed_write(&self, begun: bool, error: Error) -> bool {
        let cuts = begun && is_giving_up(error);
        self.cut[Write as usize].update(|cut| cut || cuts);
        cuts
    }
}

impl fmt::Debug for PartialMessages {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PartialMessages").field("cut", &self.cut).finish_non_exhaustive()
    }
}
