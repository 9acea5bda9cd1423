//! Where a kernel gets stacks, and control blocks to go with them.

#![allow(unsafe_code)]

#[cfg(feature = "libc")]
mod cache;

use crate::base::{Error, Result};
use crate::kernel::block::Block;
use crate::stack::{Guard, Stack, StoragePool, TaskStorage, note_guard};

pub(crate) struct Stacks {
    guard: Option<&'static dyn Guard>,
    pub(in crate::kernel) pool: Option<&'static dyn StoragePool>,
    #[cfg(feature = "libc")]
    pub(in crate::kernel) cache: cache::Cache,
}

impl Stacks {
    #[inline(always)]
    pub(super) const fn new() -> Self {
        Self {
            guard: None,
            pool: None,
            #[cfg(feature = "libc")]
            cache: cache::Cache::new(),
        }
    }

    #[inline(always)]
    pub(in crate::kernel) fn set_guard(&mut self, guard: &'static dyn Guard) {
        note_guard(guard);
        self.guard = Some(guard);
    }

    /// Takes `storage` as a stack, under the kernel's guard.
    #[inline]
    pub(crate) fn claim<const BYTES: usize>(
        &self,
        storage: &'static TaskStorage<BYTES>,
    ) -> Result<Stack> {
        // SAFETY: `set_guard` has noted it.
        unsafe { storage.claim_noted(self.guard.ok_or(Error::Unguarded)?) }
    }

    /// A stack of at least `size` bytes, or of the kernel's default size.
    #[inline]
    pub(crate) fn take(&self, size: Option<usize>) -> Result<Stack> {
        if let Some(pool) = self.pool {
            return pool.claim(size.unwrap_or(0), self.guard.ok_or(Error::Unguarded)?);
        }
        #[cfg(feature = "libc")]
        return self.cache.map(size);
        #[cfg(not(feature = "libc"))]
        Err(Error::NoStorage)
    }

    /// A block for a task that is `given` a stack or asks for a `size`, and whether it is reusable.
    #[inline(always)]
    pub(crate) fn block(
        &self,
        given: Option<Result<Stack>>,
        size: Option<usize>,
    ) -> Result<(Block, bool)> {
        #[cfg(feature = "libc")]
        if given.is_none() && self.pool.is_none() && self.cache.is_for(size) {
            return Ok((self.cache.take()?, true));
        }
        Ok((Block::new(given.unwrap_or_else(|| self.take(size))?)?, false))
    }

    /// Takes back a reusable block.
    #[inline]
    pub(super) fn keep(&self, _block: Block) {
        #[cfg(feature = "libc")]
        self.cache.keep(_block);
    }

    pub(super) fn clear(&self) {
        #[cfg(feature = "libc")]
        self.cache.clear();
    }
}
