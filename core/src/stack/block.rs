//! Unused control blocks and stacks.
//!
//! ```text
//! lent:           | guard | frames | area | block |
//! mapped:         | guard | frames | area |             | block |
//! or, bound late: | guard | frames |                    | block | area |
//! ```

#![allow(unsafe_code)]

use core::fmt;
use core::mem::ManuallyDrop;
use core::ptr::NonNull;

use super::Header;
use super::lent::{self, LentRecord};
#[cfg(feature = "libc")]
use super::{Origin, mapped};

/// A control block that nothing is using: a header, and room after it for the state of a user. It
/// owns the header's stack, if there is one.
pub(crate) struct Block(NonNull<Header>);

impl Block {
    /// Whether every block has room for a `T`, which starts with a header.
    pub(crate) const fn holds<T>() -> bool {
        #[cfg(feature = "libc")]
        if size_of::<T>() > mapped::SMALLEST_BLOCK || align_of::<T>() > 8 {
            return false;
        }
        size_of::<T>() <= size_of::<LentRecord>() && align_of::<T>() <= align_of::<LentRecord>()
    }

    /// # Safety
    /// `memory` is an unused block of `size`.
    #[cfg(feature = "libc")]
    #[inline(always)]
    pub(super) unsafe fn without_stack(
        memory: NonNull<u8>,
        size: mapped::BlockSize,
        stack_size: usize,
    ) -> Self {
        // SAFETY: as the caller promises.
        unsafe { memory.cast().write(Header::without_stack(memory, size, stack_size)) };
        Self(memory.cast())
    }

    /// # Safety
    /// `memory` is an unused block of the smallest size.
    #[cfg(feature = "libc")]
    pub(super) unsafe fn with_stack(memory: NonNull<u8>, stack: mapped::MappedStack) -> Self {
        let header = memory.cast::<Header>();
        // SAFETY: as the caller promises. The header stays until the stack is taken back.
        unsafe { header.write(Header::new(stack.give_to(header.as_ptr()), Origin::Mapped)) };
        Self(header)
    }

    #[inline(always)]
    pub(crate) fn header(&self) -> &Header {
        // SAFETY: a block starts with a valid header.
        unsafe { self.0.as_ref() }
    }

    /// The pointer is valid for whatever a block [holds](Self::holds).
    #[inline(always)]
    pub(crate) fn into_raw(self) -> NonNull<Header> {
        ManuallyDrop::new(self).0
    }

    /// # Safety
    /// `header` came from [`Block::into_raw`], no frame on its stack is live, and nothing else will
    /// use it. The result may be dropped on any thread.
    #[inline(always)]
    pub(crate) unsafe fn from_raw(header: NonNull<Header>) -> Self {
        Self(header)
    }
}

impl Drop for Block {
    #[cfg_attr(not(bare_metal), inline(never))]
    fn drop(&mut self) {
        // SAFETY: each part goes back where it came from, and is not used again.
        unsafe {
            #[cfg(feature = "libc")]
            if let Some(size) = self.header().block_size() {
                return mapped::release(self.0.cast(), size, self.header().unbind());
            }
            lent::release(self.0);
        }
    }
}

/// An unused stack, for a task or a coroutine.
pub struct Stack(Block);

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
        // SAFETY: the block has just been taken.
        mapped::take(size).map(|(block, stack)| Self(unsafe { Block::with_stack(block, stack) }))
    }

    /// The number of usable bytes.
    pub fn size(&self) -> usize {
        self.header().size()
    }

    #[inline]
    pub(crate) fn header(&self) -> &Header {
        self.0.header()
    }

    #[inline(always)]
    pub(crate) fn into_block(self) -> Block {
        self.0
    }

    /// # Safety
    /// As [`Block::from_raw`], for a block that has a stack, and its area there.
    #[inline]
    pub(crate) unsafe fn from_raw(header: NonNull<Header>) -> Self {
        Self(Block(header))
    }
}

impl fmt::Debug for Stack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stack").field("size", &self.size()).finish_non_exhaustive()
    }
}
