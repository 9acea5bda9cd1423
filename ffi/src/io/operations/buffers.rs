//! Continuing a vectored transfer after a short read or write.

#![allow(unsafe_code)]

use crate::sys::buffer;

/// The list of buffers of one transfer.
pub(super) struct Buffers<'a>(pub(super) &'a [libc::iovec]);

impl Buffers<'_> {
    /// The most that Linux moves in one call, with pages of 4 KiB.
    pub(super) const MAX_TRANSFER: usize = 0x7FFF_F000;

    /// # Safety
    /// The list can be read.
    pub(super) unsafe fn new(list: *const libc::iovec, count: usize) -> Self {
        // SAFETY: as the caller promises.
        Self(if count == 0 { &[] } else { unsafe { core::slice::from_raw_parts(list, count) } })
    }

    pub(super) fn len(&self) -> usize {
        self.0
            .iter()
            .fold(0_usize, |sum, buffer| sum.saturating_add(buffer.iov_len))
            .min(Self::MAX_TRANSFER)
    }

    /// Calls `f` with the buffers that remain after `done` bytes. If that is in the middle of a
    /// buffer, `f` gets only the rest of that one, which avoids copying the list.
    pub(super) fn after<T>(&self, mut done: usize, f: impl FnOnce(&[libc::iovec]) -> T) -> T {
        let mut rest = self.0;
        while let Some((first, others)) =
            rest.split_first().filter(|(first, _)| first.iov_len <= done)
        {
            (done, rest) = (done - first.iov_len, others);
        }
        match rest.first().filter(|_| done > 0) {
            Some(first) => {
                f(&[buffer(first.iov_base.wrapping_byte_add(done), first.iov_len - done)])
            }
            None => f(rest),
        }
    }
}
