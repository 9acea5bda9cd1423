//! Stacks that Windows commits as they grow.

#![allow(unsafe_code)]

use core::cell::Cell;

use super::Context;
use crate::arch;

/// Describes a stack that is committed only from `limit` up, with `PAGE_GUARD` pages just below.
#[derive(Debug)]
pub struct Growth {
    /// The start of the reserved addresses that the stack may grow into.
    pub bottom: usize,
    /// The room that Windows keeps above `bottom` for the handler of an overflow.
    pub guaranteed_bytes: u32,
    /// The lowest committed address. It is brought up to date when an entry returns.
    pub limit: Cell<usize>,
}

impl Context {
    /// Lets Windows grow the stack, which otherwise has to be committed throughout.
    ///
    /// # Safety
    /// This follows [`Context::prepare`], before any switch to the context. `growth` describes that
    /// stack, and stays in place while the entry can run.
    #[inline]
    pub unsafe fn set_growth(&self, growth: &Growth) {
        // SAFETY: as the caller promises.
        unsafe { arch::set_growth(self.frame.get(), growth) }
    }

    /// The lowest committed address of the stack on which this context has stopped. Whoever decommits
    /// pages there has to raise it.
    ///
    /// # Safety
    /// The context is prepared or stopped, and stays so while the result is in use.
    #[inline]
    pub unsafe fn stack_limit(&self) -> &Cell<usize> {
        // SAFETY: as the caller promises.
        unsafe { arch::stack_limit(self.frame.get()) }
    }
}
