//! Where a control block lies.
//!
//! ```text
//! with a mapped stack:  | task | `Stack` handle | result or closure, member, name |   | frames | guard |
//!                        \------------------- the block ------------------------/     the stack
//! with lent memory:     | task | name, member, closure or result | frames | guard |
//! ```
//!
//! Lent memory is all that such a task may have, so its block lies there. What does not fit the tail
//! of a separate block goes to the top of the stack in the same way.

#![allow(unsafe_code)]

use core::mem::ManuallyDrop;
use core::ptr::NonNull;

use super::Task;
use crate::base::Result;
#[cfg(feature = "libc")]
use crate::stack::mapped;
use crate::stack::{Header, LentRecord, Stack};

const _: () = assert!(size_of::<Task>() <= size_of::<LentRecord>());
const _: () = assert!(align_of::<Task>() <= align_of::<LentRecord>());

/// The start of a block that is apart from its stack. The rest is its tail.
#[cfg(feature = "libc")]
#[repr(C)]
struct Separate {
    task: Task,
    stack: Stack,
}

/// A control block that no task is using, with a stack for one. Only its header is valid.
pub(crate) struct Block(NonNull<Task>);

impl Block {
    /// # Errors
    /// If a mapped stack needs a block, and no memory can be mapped for that.
    #[inline]
    pub(crate) fn new(stack: Stack) -> Result<Self> {
        #[cfg(feature = "libc")]
        if stack.header().is_mapped() {
            let block = mapped::take_block()?.cast::<Separate>();
            // SAFETY: the memory is ours, and is large enough. The header stays in place until
            // `drop` releases the stack.
            unsafe {
                stack.header().move_to(block.cast());
                (&raw mut (*block.as_ptr()).stack).write(stack);
            }
            return Ok(Self(block.cast()));
        }
        Ok(Self(stack.into_raw().cast()))
    }

    #[inline(always)]
    pub(crate) fn header(&self) -> &Header {
        // SAFETY: a block starts with a valid header.
        unsafe { self.0.cast().as_ref() }
    }

    /// Uses the block's tail as the header's area if `bytes` fit there, and otherwise the top of the
    /// stack.
    ///
    /// # Safety
    /// No more than `bytes` are reserved or taken for the payload, padding included.
    #[inline(always)]
    pub(crate) unsafe fn choose_area(&self, _bytes: usize) {
        #[cfg(feature = "libc")]
        {
            const TAIL_BYTES: usize = mapped::BLOCK_BYTES - size_of::<Separate>();
            let fits = _bytes <= TAIL_BYTES && self.header().is_mapped();
            let end = self.0.as_ptr().cast::<u8>().wrapping_add(mapped::BLOCK_BYTES);
            // SAFETY: the block is unused, and the tail is large enough.
            unsafe { self.header().set_area(fits.then_some(end)) };
        }
    }

    #[inline(always)]
    pub(in crate::kernel) fn into_raw(self) -> NonNull<Task> {
        ManuallyDrop::new(self).0
    }

    /// # Safety
    /// `task` came from [`Block::into_raw`], no frame on its stack is live, and nothing else will use
    /// it. The result may be dropped on any thread.
    #[inline(always)]
    pub(in crate::kernel) unsafe fn from_raw(task: NonNull<Task>) -> Self {
        Self(task)
    }
}

impl Drop for Block {
    #[cfg_attr(not(bare_metal), inline(never))]
    fn drop(&mut self) {
        // SAFETY: this undoes `new`, and neither part is used again.
        unsafe {
            #[cfg(feature = "libc")]
            if self.header().is_mapped() {
                drop((&raw const (*self.0.cast::<Separate>().as_ptr()).stack).read());
                return mapped::release_block(self.0.cast());
            }
            drop(Stack::from_raw(self.0.cast()));
        }
    }
}
