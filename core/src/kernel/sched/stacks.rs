//! Where a kernel gets stacks and control blocks.

#![allow(unsafe_code)]

use crate::base::{Error, Result};
#[cfg(feature = "libc")]
use crate::stack::mapped::Cache;
use crate::stack::{Block, Guard, Stack, StoragePool, TaskStorage, note_guard};

pub(crate) struct Stacks {
    guard: Option<&'static dyn Guard>,
    pub(in crate::kernel) pool: Option<&'static dyn StoragePool>,
    #[cfg(feature = "libc")]
    pub(in crate::kernel) cache: Cache,
}

impl Stacks {
    #[inline(always)]
    pub(super) const fn new() -> Self {
        Self {
            guard: None,
            pool: None,
            #[cfg(feature = "libc")]
            cache: Cache::new(),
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
        return self.cache.stack(size);
        #[cfg(not(feature = "libc"))]
        Err(Error::NoStorage)
    }

    /// A block for a task that is `given` a stack or asks for a `size`. If a mapped block can hold an
    /// area of so many bytes, it has no stack yet, and the caller must admit it.
    #[inline(always)]
    pub(crate) fn block(
        &self,
        given: Option<Result<Stack>>,
        size: Option<usize>,
        _area_bytes: Option<usize>,
    ) -> Result<Block> {
        #[cfg(feature = "libc")]
        if given.is_none() && self.pool.is_none() {
            let task = size_of::<crate::kernel::block::Task>();
            return self
                .cache
                .block(size, _area_bytes.map_or(usize::MAX, |area| area.saturating_add(task)));
        }
        given.unwrap_or_else(|| self.take(size)).map(Stack::into_block)
    }
}
