//! Who has a piece of static memory.

#![allow(unsafe_code)]

// Never loom's: storage is static, and the flag guards no wake.
use portable_atomic::{AtomicBool, Ordering};

use super::{Error, Result};

/// Whoever takes it has the memory beside it, and sees all that the previous owner did there.
#[derive(Debug)]
pub(crate) struct Claim(AtomicBool);

impl Claim {
    #[inline(always)]
    pub(crate) const fn new() -> Self {
        Self(AtomicBool::new(false))
    }

    #[inline(always)]
    pub(crate) fn take(&self) -> Result<()> {
        if self.0.swap(true, Ordering::Acquire) { Err(Error::NoStorage) } else { Ok(()) }
    }

    /// # Safety
    /// The caller has taken it, and is done with the memory.
    #[inline(always)]
    pub(crate) unsafe fn release(&self) {
        self.0.store(false, Ordering::Release);
    }
}
