//! Memory for control blocks: pages that are divided into blocks of one size.
//!
//! Blocks lie side by side, so that walking a run queue stays in few pages. They do not come from the
//! allocator, whose lock a libc hook could turn into a switch in the middle of the loop.

#![allow(unsafe_code)]

use core::cell::Cell;
use core::ptr::{self, NonNull};

use intrusive_collections::{LinkedList, LinkedListLink, UnsafeRef, intrusive_adapter};

use super::geometry::Geometry;
use super::slab::Place;
use super::slabs::Slabs;
use super::sys::page_size;
use crate::base::Result;
use crate::stack::CACHE_LINE;

pub(crate) const SMALLEST_BLOCK: usize = 256;
const SIZES: [usize; 6] = [SMALLEST_BLOCK, 320, 448, 960, 1984, 3968];
/// After the [`Page`]. The extra word puts a header's bounds at the start of a cache line.
const FIRST_BLOCK: usize = CACHE_LINE + 8;

/// One of the sizes that blocks come in, by its index.
#[derive(Clone, Copy)]
#[repr(u8)]
pub(in crate::stack) enum BlockSize {
    Smallest,
    Second,
    Third,
    Fourth,
    Fifth,
    Largest,
}

impl BlockSize {
    pub(super) const ALL: [Self; SIZES.len()] =
        [Self::Smallest, Self::Second, Self::Third, Self::Fourth, Self::Fifth, Self::Largest];

    /// The least that has `bytes`.
    #[inline(always)]
    pub(super) fn holding(bytes: usize) -> Option<Self> {
        Self::ALL.into_iter().find(|size| size.bytes() >= bytes)
    }

    #[inline(always)]
    pub(in crate::stack) fn bytes(self) -> usize {
        SIZES[self as usize]
    }
}

/// The start of a page of blocks.
struct Page {
    link: LinkedListLink,
    place: Place,
    /// Each free block starts with the address of the next.
    free: Cell<*mut u8>,
    in_use: Cell<usize>,
}

intrusive_adapter!(Pages = UnsafeRef<Page>: Page { link => LinkedListLink });

pub(super) struct Blocks {
    /// For each size, the pages that have room.
    with_room: [LinkedList<Pages>; SIZES.len()],
    pages: usize,
}

impl Blocks {
    pub(super) const fn new() -> Self {
        Self { with_room: [const { LinkedList::new(Pages::NEW) }; SIZES.len()], pages: 0 }
    }

    pub(super) fn take(&mut self, size: BlockSize, slabs: &mut Slabs) -> Result<NonNull<u8>> {
        if self.with_room[size as usize].is_empty() {
            // The more there are already, the likelier it is that more will follow.
            let page = slabs.take_one(Geometry::of_page(), self.pages / 32)?;
            // SAFETY: it has just been taken.
            unsafe { self.add(size, page) };
        }
        let mut first = self.with_room[size as usize].front_mut();
        // SAFETY: there is a page now, and a listed one has a free block.
        unsafe {
            let page = first.get().unwrap_unchecked();
            let block = page.free.replace(page.free.get().cast::<*mut u8>().read());
            page.in_use.update(|count| count + 1);
            if page.free.get().is_null() {
                first.remove();
            }
            Ok(NonNull::new_unchecked(block))
        }
    }

    /// # Safety
    /// `place` is an unused page.
    unsafe fn add(&mut self, size: BlockSize, place: Place) {
        let (page, mut free) = (place.start.cast::<Page>(), ptr::null_mut::<u8>());
        // SAFETY: all of it lies within the page, which stays mapped while it is listed or in use.
        unsafe {
            for index in (0..(page_size() - FIRST_BLOCK) / size.bytes()).rev() {
                let block = place.start.add(FIRST_BLOCK + index * size.bytes());
                block.cast::<*mut u8>().write(free);
                free = block;
            }
            let (link, in_use) = Default::default();
            page.write(Page { link, place, free: Cell::new(free), in_use });
            self.with_room[size as usize].push_back(UnsafeRef::from_raw(page));
        }
        self.pages += 1;
    }

    /// Returns the block's page if that is now empty, for the caller to put back in turn.
    ///
    /// # Safety
    /// `block` came from [`Blocks::take`] for this size, and is not used again.
    pub(super) unsafe fn put_back(&mut self, block: NonNull<u8>, size: BlockSize) -> Option<Place> {
        let with_room = &mut self.with_room[size as usize];
        let start = block.as_ptr().map_addr(|block| block & !(page_size() - 1)).cast::<Page>();
        // SAFETY: as the caller promises. The page is listed exactly if it has a free block.
        unsafe {
            let page = &*start;
            block.cast().write(page.free.replace(block.as_ptr()));
            if !page.link.is_linked() {
                with_room.push_front(UnsafeRef::from_raw(start));
            }
            page.in_use.update(|count| count - 1);
            (page.in_use.get() == 0).then(|| {
                with_room.cursor_mut_from_ptr(start).remove();
                self.pages -= 1;
                page.place
            })
        }
    }
}
