//! On Windows, a mapped stack is committed only as far as it has grown.

#![allow(unsafe_code)]

use cokern_asm::{Context, Growth};

use super::Header;
use crate::base::Result;
use crate::stack::mapped::{self, MappedStack};

/// Room for the frame that [`Context::prepare`] writes.
const FIRST_FRAME_BYTES: usize = 256;

impl Header {
    /// `None` for lent memory, which is committed throughout, and while there is no stack.
    #[inline(always)]
    pub(super) fn growth(&self) -> Option<&Growth> {
        let is_mapped = self.block_size().is_some() && self.has_stack();
        // SAFETY: the bound is that of a mapped stack, which this header has.
        is_mapped.then(|| unsafe { MappedStack::growth(self.high()) })
    }

    /// Lets code that runs elsewhere write from `address` up, and a first frame below that.
    ///
    /// # Safety
    /// `address` is in the area or on the stack, and nothing runs there yet.
    #[inline]
    pub(super) unsafe fn commit_from(&self, address: *mut u8) -> Result<()> {
        let Some(growth) = self.growth().filter(|_| self.has_area_on_stack()) else {
            return Ok(());
        };
        // SAFETY: as the caller promises.
        unsafe { mapped::grow(growth, address.wrapping_sub(FIRST_FRAME_BYTES).max(self.low())) }
    }

    /// # Safety
    /// As [`Header::discard_below`]. `page` is on this stack.
    pub(super) unsafe fn decommit_below(&self, page: *mut u8, stopped: Option<&Context>) {
        let Some(growth) = self.growth() else { return };
        // SAFETY: as the caller promises.
        unsafe {
            let limit = stopped.map_or(&growth.limit, |context| context.stack_limit());
            mapped::shrink(growth, limit, page);
        }
    }

    /// Reports an overflow if the caller runs just below this stack. Windows lets it get a few pages
    /// further, where it would be taken for code on another stack.
    pub(in crate::stack) fn abort_if_just_below(&self) {
        let pointer = cokern_asm::stack_pointer();
        if self.growth().is_some_and(|growth| (growth.bottom..self.low().addr()).contains(&pointer))
        {
            // SAFETY: this thread runs there.
            unsafe { mapped::abort_if_in_guard(pointer) };
        }
    }
}
