//! Where a kernel gets stacks.

#[cfg(feature = "libc")]
mod cache;

#[cfg(feature = "libc")]
pub(super) use cache::Cache;

use crate::base::{Error, Result};
use crate::stack::{Guard, Stack, StoragePool};

pub(crate) struct Stacks {
    pub(super) guard: Option<&'static dyn Guard>,
    pub(super) pool: Option<&'static dyn StoragePool>,
    #[cfg(feature = "libc")]
    pub(super) cache: Cache,
}

impl Stacks {
    pub(super) const fn new() -> Self {
        Self {
            guard: None,
            pool: None,
            #[cfg(feature = "libc")]
            cache: Cache::new(),
        }
    }

    pub(crate) fn guard(&self) -> Result<&'static dyn Guard> {
        self.guard.ok_or(Error::Unguarded)
    }

    /// A stack of at least `size` bytes, or of the kernel's default size.
    #[inline]
    pub(crate) fn take(&self, size: Option<usize>) -> Result<Stack> {
        if let Some(pool) = self.pool {
            return pool.claim(size.unwrap_or(0), self.guard()?);
        }
        #[cfg(feature = "libc")]
        return self.cache.take(size);
        #[cfg(not(feature = "libc"))]
        Err(Error::NoStorage)
    }

    /// Whether [`Stacks::take`] gives a stack of the default kind for `size`.
    #[inline]
    pub(crate) fn would_cache(&self, _size: Option<usize>) -> bool {
        #[cfg(feature = "libc")]
        return self.pool.is_none() && self.cache.is_for(_size);
        #[cfg(not(feature = "libc"))]
        false
    }

    /// Takes back a stack of the default kind.
    #[inline]
    pub(super) fn keep(&self, _stack: Stack) {
        #[cfg(feature = "libc")]
        self.cache.keep(_stack);
    }
}
