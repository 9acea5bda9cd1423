//! Messages that were given up halfway on a pipe or a device, where the backend has no socket for it.
//!
//! The peer may never come, so these calls can be cancelled at any point. They then do as a socket's do.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;

use cokern::{Error, Result};

#[derive(Debug, Default)]
pub(super) struct PartialMessages {
    /// What an unfinished `read_exact` had read.
    kept: RefCell<VecDeque<u8>>,
    is_write_cut: Cell<bool>,
}

impl PartialMessages {
    pub(super) fn has_kept(&self) -> bool {
        !self.kept.borrow().is_empty()
    }

    pub(super) fn take_kept(&self, buffer: &mut [u8]) -> usize {
        let mut kept = self.kept.borrow_mut();
        let count = kept.len().min(buffer.len());
        buffer.iter_mut().zip(kept.drain(..count)).for_each(|(place, byte)| *place = byte);
        count
    }

    pub(super) fn read_exact(
        &self,
        buffer: &mut [u8],
        read: impl Fn(&mut [u8]) -> Result<usize>,
    ) -> Result<()> {
        let mut done = self.take_kept(buffer);
        while done < buffer.len() {
            match read(&mut buffer[done..]) {
                Ok(0) => return Err(Error::UnexpectedEof),
                Ok(count) => done += count,
                Err(error) => {
                    let mut kept = self.kept.borrow_mut();
                    buffer[..done].iter().rev().for_each(|&byte| kept.push_front(byte));
                    return Err(error);
                }
            }
        }
        Ok(())
    }

    /// Fails once a message has been cut.
    pub(super) fn check_write(&self) -> Result<()> {
        if self.is_write_cut.get() { Err(Error::CutShort) } else { Ok(()) }
    }

    pub(super) fn write_all(
        &self,
        data: &[u8],
        write: impl Fn(&[u8]) -> Result<usize>,
    ) -> Result<()> {
        let mut done = 0;
        while done < data.len() {
            let written = write(&data[done..]).inspect_err(|error| {
                self.is_write_cut
                    .set(done > 0 && matches!(error, Error::Cancelled | Error::Panicking));
            });
            done += Some(written?).filter(|&count| count > 0).ok_or(Error::Other)?;
        }
        Ok(())
    }
}
