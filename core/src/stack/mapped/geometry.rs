//! How the places of a slab are laid out.

use super::c_stacks;
use super::sys::{self, page_size};
use crate::base::{Error, Result};

/// Whether Rust touches each page of a large frame, so that none can step over a guard.
const HAS_STACK_PROBES: bool =
    cfg!(any(target_arch = "x86_64", target_arch = "x86", target_arch = "aarch64"));
/// With probes, the guard only has to stop the frames of C, which seldom has them.
const MOST_GUARD_BYTES: usize = 64 << 10;
/// Without, it stops every frame that its stack could hold, and at least this much.
const LEAST_UNPROBED_GUARD_BYTES: usize = if usize::BITS < 64 { 128 << 10 } else { 1 << 20 };
/// For C's stacks on 64-bit targets: as much as Linux leaves below a main thread's.
const LEAST_C_GUARD_BYTES: usize = 1 << 20;

const MOST_SLAB_BYTES: usize = if usize::BITS < 64 { 8 << 20 } else { 128 << 20 };
/// C's stacks are larger, and should still come in full slabs.
const MOST_C_SLAB_BYTES: usize = if usize::BITS < 64 { MOST_SLAB_BYTES } else { 2 << 30 };

/// All three are whole pages.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Geometry {
    /// What was asked for.
    pub(super) size: usize,
    /// At the low end of each place.
    pub(super) guard: usize,
    pub(super) stride: usize,
}

impl Geometry {
    pub(super) fn of_stack(size: usize) -> Result<Self> {
        let (size, page) = (whole_pages(size), page_size());
        if size > isize::MAX as usize / 2 {
            return Err(Error::OutOfMemory);
        }
        let guard = whole_pages(if HAS_STACK_PROBES {
            size.min(MOST_GUARD_BYTES)
        } else {
            size.max(LEAST_UNPROBED_GUARD_BYTES)
        });
        let guard = usize::max(guard, sys::LEAST_GUARD_BYTES);
        let is_wide = usize::BITS == 64 && c_stacks::are_in_use();
        let guard = if is_wide { guard.max(LEAST_C_GUARD_BYTES) } else { guard };
        // One more page pays for the stack's record and its stagger. An odd number of pages spreads
        // the tops over the TLB.
        Ok(Self { size, guard, stride: (guard + size + page) | page })
    }

    /// How many places fit in the largest slab. It may be none.
    pub(super) fn most_places(self) -> usize {
        (if c_stacks::are_in_use() { MOST_C_SLAB_BYTES } else { MOST_SLAB_BYTES }) / self.stride
    }

    /// One page with no guard.
    pub(super) fn of_page() -> Self {
        Self { size: page_size(), guard: 0, stride: page_size() }
    }
}

/// Rounds up, to one page at least.
#[inline]
pub(super) fn whole_pages(bytes: usize) -> usize {
    bytes.max(1).saturating_add(page_size() - 1) & !(page_size() - 1)
}
