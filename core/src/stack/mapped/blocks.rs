//! Memory for control blocks, in mapped chunks.
//!
//! Blocks lie side by side, so that walking a run queue stays in few pages. They do not come from the
//! allocator, whose lock a libc hook could turn into a switch in the middle of the loop.

#![allow(unsafe_code)]

use core::cell::Cell;
use core::ptr::NonNull;

use intrusive_collections::{LinkedList, LinkedListLink, UnsafeRef, intrusive_adapter};

use super::pages;
use crate::base::Result;
use crate::stack::BLOCK_STRIDE;

/// Each block comes after a pointer, to its chunk or to the next free block. That word also puts a
/// header's bounds at the start of a cache line.
pub(crate) const BLOCK_BYTES: usize = BLOCK_STRIDE - 8;
/// Small, since one task that lives on keeps its whole chunk.
const CHUNK_BYTES: usize = 64 * BLOCK_STRIDE;
/// The first place holds the [`Chunk`].
const BLOCKS_PER_CHUNK: usize = CHUNK_BYTES / BLOCK_STRIDE - 1;

type Place = *mut *mut u8;

#[derive(Default)]
struct Chunk {
    link: LinkedListLink,
    free: Cell<Place>,
    /// The other places have never been touched.
    ever_used: Cell<usize>,
    in_use: Cell<usize>,
}

intrusive_adapter!(Chunks = UnsafeRef<Chunk>: Chunk { link => LinkedListLink });

/// The chunks that have room.
pub(super) struct Blocks(LinkedList<Chunks>);

impl Blocks {
    pub(super) const fn new() -> Self {
        Self(LinkedList::new(Chunks::NEW))
    }

    pub(super) fn take(&mut self) -> Result<NonNull<u8>> {
        // SAFETY: a chunk stays mapped while it is listed or in use, and a listed one has room.
        unsafe {
            if self.0.is_empty() {
                let chunk = pages::map(CHUNK_BYTES)?.cast::<Chunk>();
                chunk.write(Chunk::default());
                self.0.push_front(UnsafeRef::from_raw(chunk.as_ptr()));
            }
            let start = UnsafeRef::into_raw(self.0.front().clone_pointer().unwrap_unchecked());
            let (chunk, mut place) = (&*start, (*start).free.get());
            if place.is_null() {
                // From the top down, as Linux places the chunks themselves.
                place = start
                    .byte_add((BLOCKS_PER_CHUNK - chunk.ever_used.get()) * BLOCK_STRIDE)
                    .cast();
                chunk.ever_used.update(|count| count + 1);
            }
            // A place that was never touched holds null, which ends the free list.
            chunk.free.set(place.replace(start.cast()).cast());
            chunk.in_use.update(|count| count + 1);
            if chunk.in_use.get() == BLOCKS_PER_CHUNK {
                self.0.pop_front();
            }
            Ok(NonNull::new_unchecked(place.byte_add(8).cast()))
        }
    }

    /// # Safety
    /// `block` came from [`Blocks::take`], and is not used again.
    pub(super) unsafe fn put_back(&mut self, block: NonNull<u8>) {
        // SAFETY: as the caller promises, so its place points to its chunk.
        unsafe {
            let place: Place = block.as_ptr().byte_sub(8).cast();
            let start = place.read().cast::<Chunk>();
            place.write((*start).free.replace(place).cast());
            let was_in_use = (*start).in_use.replace((*start).in_use.get() - 1);
            if was_in_use == BLOCKS_PER_CHUNK {
                self.0.push_back(UnsafeRef::from_raw(start));
            }
            // The last chunk with room stays, or a single task in a loop would map one each time.
            if was_in_use == 1 && !self.0.front().peek_next().is_null() {
                self.0.cursor_mut_from_ptr(start).remove();
                if !pages::unmap(start.cast(), CHUNK_BYTES) {
                    self.0.push_back(UnsafeRef::from_raw(start));
                }
            }
        }
    }
}
