//! A mapped header's stack, which it may get late, give back early, and trim.
//!
//! While it has none, its bounds are null and the size that it was promised.

#![allow(unsafe_code)]

use core::cell::Cell;
use core::ops::Range;
use core::ptr::{self, NonNull};

use cokern_asm::Context;

use super::{Header, Marks, Origin};
use crate::stack::mapped::{BlockSize, Discards, MappedStack, page_size};

/// What an ABI lets code keep below its stack pointer, at most.
const RED_ZONE: usize = 512;

impl Header {
    /// The header for `block`, whose rest is its area.
    #[inline(always)]
    pub(in crate::stack) fn without_stack(
        block: NonNull<u8>,
        block_size: BlockSize,
        stack_size: usize,
    ) -> Self {
        Self {
            area: block.as_ptr().wrapping_add(block_size.bytes()),
            marks: Cell::new(Marks::AREA_IN_BLOCK | Marks::CACHED),
            block_size,
            ..Self::new(ptr::null_mut()..ptr::without_provenance_mut(stack_size), Origin::Mapped)
        }
    }

    /// # Safety
    /// It is mapped.
    pub(in crate::stack) unsafe fn mark_cached(&self) {
        self.marks.update(|marks| marks | Marks::CACHED);
    }

    /// [`Header::block_size`], if the block is to go back to a cache.
    #[inline(always)]
    pub(in crate::stack) fn cached_size(&self) -> Option<BlockSize> {
        self.marks.get().contains(Marks::CACHED).then_some(self.block_size)
    }

    /// `None` in lent memory.
    #[inline(always)]
    pub(in crate::stack) fn block_size(&self) -> Option<BlockSize> {
        matches!(self.origin, Origin::Mapped).then_some(self.block_size)
    }

    /// The room for frames, if the area is not on the stack.
    #[inline(always)]
    pub(crate) fn whole_stack(&self) -> Range<*mut u8> {
        self.low()..self.high()
    }

    /// # Safety
    /// It has no stack, and stays in place until [`Header::unbind`].
    #[inline(always)]
    pub(in crate::stack) unsafe fn bind(&self, stack: MappedStack) {
        // SAFETY: as the caller promises.
        let bounds = unsafe { stack.give_to(self) };
        self.low.set(bounds.start);
        self.high.set(bounds.end);
    }

    /// # Safety
    /// It is mapped. No frame on its stack is live, and if the area is there, it is not used again.
    #[inline(always)]
    pub(in crate::stack) unsafe fn unbind(&self) -> Option<MappedStack> {
        self.has_stack().then(|| {
            self.low.set(ptr::null_mut());
            // SAFETY: as the caller promises.
            unsafe { MappedStack::take_back(self.high.take()) }
        })
    }

    /// [`Header::discard_below`] the area, which is on the stack.
    ///
    /// # Safety
    /// No frame is live.
    #[cold]
    pub(crate) unsafe fn discard_frames(&self) {
        let kib = self.kib_above_frames.get();
        if kib < u16::MAX {
            let below_area = self.high().addr().saturating_sub(usize::from(kib) * 1024 + 1);
            // SAFETY: as the caller promises.
            unsafe { self.discard_below(below_area, None, &mut Discards::default()) };
        }
    }

    /// Whether its pages may be discarded: it is neither lent nor painted.
    #[inline(always)]
    pub(crate) fn may_discard(&self) -> bool {
        self.block_size().is_some() && !self.marks.get().contains(Marks::PAINTED)
    }

    /// Gives the pages below `pointer` back to the system, if it [may](Self::may_discard).
    ///
    /// # Safety
    /// If `pointer` is on this stack, nothing below it is in use until `discards` is dropped.
    /// `_stopped` is the context that has stopped there, unless no frame is live.
    pub(crate) unsafe fn discard_below(
        &self,
        pointer: usize,
        _stopped: Option<&Context>,
        _discards: &mut Discards,
    ) {
        let length = self.room_below(pointer).saturating_sub(RED_ZONE) & !(page_size() - 1);
        if self.may_discard() && length > 0 && self.contains(pointer) {
            // SAFETY: as the caller promises. A mapped stack starts at a page.
            unsafe {
                #[cfg(unix)]
                _discards.add(self.low(), length);
                #[cfg(windows)]
                self.decommit_below(self.low().add(length), _stopped);
            }
        }
    }
}
