//! The case of a drain that has begun.

#![allow(unsafe_code)]

use super::{Case, Target};
use crate::kernel::{Cx, WaiterList};

impl Target for Cx {
    fn is_ready(&self) -> bool {
        self.is_draining()
    }

    unsafe fn waiters(&self) -> &WaiterList {
        self.scheduler().drain_waiters()
    }
}

impl<'a> Case<'a> {
    /// A [drain](Cx::begin_drain) of `cx`'s kernel has begun. From then on it is always ready.
    pub fn draining(cx: &'a Cx) -> Self {
        // SAFETY: a drain's waiters have no slot.
        unsafe { Self::ended(cx) }
    }
}
