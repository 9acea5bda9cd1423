//! A kernel's unused control blocks, each with a mapped stack of the default size. Reusing one takes
//! no lock or system call.

#![allow(unsafe_code)]

use core::cell::Cell;
use core::ptr::NonNull;
use core::time::Duration;

use crate::base::{Instant, Result};
use crate::kernel::block::Block;
use crate::stack::{DEFAULT_SIZE, Stack, mapped};

const MOST_BLOCKS: usize = 1024;
/// A stack that stays unused for this long goes back to the operating system.
const IDLE_TIME: Duration = Duration::from_millis(100);

pub(crate) struct Cache {
    pub(in crate::kernel) stack_size: usize,
    /// The list is linked through each header's user word, which an unused block has free.
    newest: Cell<Option<NonNull<()>>>,
    count: Cell<usize>,
    /// The least `count` since the last trim: so many were not needed.
    surplus: Cell<usize>,
    trim_at: Cell<Instant>,
}

impl Cache {
    pub(super) const fn new() -> Self {
        Self {
            stack_size: DEFAULT_SIZE,
            newest: Cell::new(None),
            count: Cell::new(0),
            surplus: Cell::new(0),
            trim_at: Cell::new(Instant::NEVER),
        }
    }

    #[inline]
    pub(super) fn is_for(&self, size: Option<usize>) -> bool {
        size.is_none_or(|size| size == self.stack_size)
    }

    #[inline]
    pub(super) fn take(&self) -> Result<Block> {
        self.pop().map_or_else(|| self.make(), Ok)
    }

    #[cold]
    fn make(&self) -> Result<Block> {
        Block::new(self.map(None)?)
    }

    pub(super) fn map(&self, size: Option<usize>) -> Result<Stack> {
        let size = size.unwrap_or(self.stack_size);
        // The cached stacks may hold the memory or the mappings that are lacking.
        Stack::new(size)
            .or_else(|error| if self.clear() > 0 { Stack::new(size) } else { Err(error) })
    }

    #[inline]
    fn pop(&self) -> Option<Block> {
        // SAFETY: the cache owns the blocks in its list.
        let block = unsafe { Block::from_raw(self.newest.get()?.cast()) };
        // SAFETY: the block is unused, and gets its word back empty.
        self.newest.set(unsafe { block.header().user_word() }.take());
        self.count.set(self.count.get() - 1);
        self.surplus.set(self.surplus.get().min(self.count.get()));
        Some(block)
    }

    #[inline]
    pub(super) fn keep(&self, block: Block) {
        if self.count.get() < MOST_BLOCKS {
            // SAFETY: as in `pop`.
            unsafe { block.header().user_word() }.set(self.newest.get());
            self.newest.set(Some(block.into_raw().cast()));
            self.count.set(self.count.get() + 1);
        }
    }

    /// Releases every block, and returns their number.
    pub(super) fn clear(&self) -> usize {
        core::iter::from_fn(|| self.pop()).count()
    }

    /// Hands back what has been idle, and returns when to call again.
    pub(in crate::kernel) fn trim(&self, now: Instant) -> Instant {
        if now >= self.trim_at.get() {
            (0..self.surplus.get()).for_each(|_| drop(self.pop()));
            mapped::cool_all();
            self.trim_at.set(Instant::NEVER);
        }
        if self.trim_at.get() == Instant::NEVER && (self.count.get() > 0 || mapped::any_warm()) {
            self.surplus.set(self.count.get());
            self.trim_at.set(now + IDLE_TIME);
        }
        self.trim_at.get()
    }
}
