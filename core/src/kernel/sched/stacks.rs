//! Where a kernel gets stacks and control blocks.

use core::ptr;

use crate::base::{Error, Result, usage};
#[cfg(feature = "libc")]
use crate::stack::mapped::Cache;
use crate::stack::{Block, Guard, Header, NotedGuard, Stack, StoragePool, TaskStorage};

pub(crate) struct Stacks {
    guard: NotedGuard,
    /// Not an `Option`, whose `None` would not be all zeros in a blank scheduler.
    has_guard: bool,
    pub(in crate::kernel) pool: Option<&'static dyn StoragePool>,
    #[cfg(feature = "libc")]
    pub(in crate::kernel) cache: Cache,
}

impl Stacks {
    #[inline(always)]
    pub(super) const fn new() -> Self {
        Self {
            guard: NotedGuard::NONE,
            has_guard: false,
            pool: None,
            #[cfg(feature = "libc")]
            cache: Cache::new(),
        }
    }

    #[inline(always)]
    pub(in crate::kernel) fn set_guard(&mut self, guard: &'static dyn Guard) {
        (self.guard, self.has_guard) = (NotedGuard::new(guard), true);
    }

    /// Gives blank stacks the builder's `settings`.
    #[inline(always)]
    pub(super) fn configure(&mut self, settings: Self) {
        if usage::GUARDS.possible() {
            self.guard = settings.guard;
        }
        if settings.pool.is_some() {
            self.pool = settings.pool;
        }
        self.has_guard = settings.has_guard;
        #[cfg(feature = "libc")]
        {
            self.cache = settings.cache;
        }
    }

    #[inline(always)]
    fn guard(&self) -> Result<NotedGuard> {
        if self.has_guard { Ok(self.guard) } else { Err(Error::Unguarded) }
    }

    /// Whether the guard of a task with `header` rules out direct hand-overs. On firmware, one that
    /// allows them does so if every task has it, which is judged by the kernel's own.
    #[inline(always)]
    pub(super) fn guard_needs_loop(&self, header: &Header) -> bool {
        if !cfg!(bare_metal) || !usage::SWITCHING_GUARDS.possible() {
            return header.switching_guard().is_some();
        }
        self.differs_from_shared_guard(header)
    }

    #[inline(never)]
    fn differs_from_shared_guard(&self, header: &Header) -> bool {
        let shared =
            self.guard.get().filter(|guard| guard.follows_switches() && guard.allows_hand_over());
        // Two copies of a vtable would only cost speed.
        header.switching_guard().map(ptr::from_ref) != shared.map(ptr::from_ref)
    }

    /// Takes `storage` as a stack, under the kernel's guard.
    #[inline]
    pub(crate) fn claim<const BYTES: usize>(
        &self,
        storage: &'static TaskStorage<BYTES>,
    ) -> Result<Stack> {
        storage.claim_noted(self.guard()?)
    }

    /// A stack of at least `size` bytes, or of the kernel's default size.
    #[inline]
    pub(crate) fn take(&self, size: Option<usize>) -> Result<Stack> {
        if let Some(pool) = self.pool {
            return pool.claim(size.unwrap_or(0), self.guard()?);
        }
        #[cfg(feature = "libc")]
        return self.cache.stack(size);
        #[cfg(not(feature = "libc"))]
        Err(Error::NoStorage)
    }

    /// A block with an area of `bytes` and the promise of such a stack, if there are blocks like that.
    /// The caller must admit it.
    #[inline(always)]
    pub(crate) fn block_without_stack(
        &self,
        _size: Option<usize>,
        _bytes: usize,
    ) -> Option<Result<Block>> {
        #[cfg(feature = "libc")]
        if self.pool.is_none() {
            return self
                .cache
                .block_without_stack(_size, size_of::<crate::kernel::block::Task>() + _bytes);
        }
        None
    }

    /// A block for a task that is `given` a stack, or asks for a `size`. Its area is on that stack.
    #[inline(always)]
    pub(crate) fn block_with_stack(
        &self,
        given: Option<Result<Stack>>,
        size: Option<usize>,
    ) -> Result<Block> {
        #[cfg(feature = "libc")]
        if given.is_none() && self.pool.is_none() {
            return self.cache.block_with_stack(size);
        }
        given.unwrap_or_else(|| self.take(size)).map(Stack::into_block)
    }
}
