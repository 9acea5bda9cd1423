//! A stack that nothing runs on.

#![allow(unsafe_code)]

use core::fmt;
use core::mem::ManuallyDrop;
use core::ptr::NonNull;

#[cfg(feature = "libc")]
use super::mapped;
use super::{Header, Origin, lent};

/// An unused stack, for a task or a coroutine.
pub struct Stack {
    header: NonNull<Header>,
}

impl Stack {
    /// A mapped stack of at least `size` bytes. Overflowing it stops the program with a message that
    /// names its task.
    ///
    /// # Errors
    /// [`OutOfMemory`](crate::Error::OutOfMemory) or
    /// [`TooManyMappings`](crate::Error::TooManyMappings), when the operating system cannot map or
    /// guard it.
    #[cfg(feature = "libc")]
    pub fn new(size: usize) -> crate::Result<Self> {
        mapped::take(size).map(|header| Self { header })
    }

    /// The number of usable bytes.
    pub fn size(&self) -> usize {
        self.header().size()
    }

    #[inline]
    pub(crate) fn header(&self) -> &Header {
        // SAFETY: the stack owns its header.
        unsafe { self.header.as_ref() }
    }

    /// Gives up ownership. The pointer is valid for a whole `Flow`, and in lent memory for a `LentRecord`.
    #[inline]
    pub(crate) fn into_raw(self) -> NonNull<Header> {
        ManuallyDrop::new(self).header
    }

    /// # Safety
    /// `header` came from [`Stack::into_raw`], no frame on the stack is live, and nothing else will
    /// use the record. The result may be dropped on any thread.
    #[inline]
    pub(crate) unsafe fn from_raw(header: NonNull<Header>) -> Self {
        Self { header }
    }
}

impl Drop for Stack {
    fn drop(&mut self) {
        // SAFETY: each stack goes back where it came from, and is not used again.
        unsafe {
            match self.header().origin {
                #[cfg(feature = "libc")]
                Origin::Mapped(_) => mapped::release(self.header),
                Origin::Lent(_) => lent::release(self.header),
            }
        }
    }
}

impl fmt::Debug for Stack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stack").field("size", &self.size()).finish_non_exhaustive()
    }
}
