//! Stacks: where they come from, and what guards them.
//!
//! A [`Stack`] is either *mapped* by cokern, with the `libc` feature, or *lent* by the caller. A
//! mapped stack has guard pages below it. A lent one needs a [`Guard`].

#![allow(unsafe_code)]

mod flow;
mod guard;
mod header;
mod lent;
mod locals;
#[cfg(feature = "libc")]
pub(crate) mod mapped;
mod nesting;
mod options;
mod segment;

use core::fmt;
use core::mem::ManuallyDrop;
use core::ptr::NonNull;

pub(crate) use flow::Flow;
pub(crate) use guard::note_guard;
pub use guard::{Guard, Guarded, Unguarded};
pub(crate) use header::{Header, Origin, Record, Role};
pub(crate) use lent::StoragePool;
pub use lent::TaskStorage;
pub(crate) use options::{Options, stack_options};

/// The size of a mapped stack when none is asked for. Only the pages that are used take memory.
pub const DEFAULT_SIZE: usize = if usize::BITS < 64 { 64 << 10 } else { 256 << 10 };

/// The longest name of a task or a coroutine, in bytes.
pub const MAX_NAME: usize = 128;

pub(crate) const CACHE_LINE: usize = 64;
/// How far apart the control blocks of mapped stacks lie.
pub(crate) const RECORD_STRIDE: usize = size_of::<Record>().next_multiple_of(CACHE_LINE);

/// An unused stack, with room for the control block of whatever runs on it.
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

    /// Gives up ownership. The pointer is valid for a whole [`Record`].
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
