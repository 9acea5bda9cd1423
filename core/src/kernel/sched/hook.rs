//! Where a kernel keeps its listener and its policy.

#![allow(unsafe_code)]

use core::cell::UnsafeCell;

use crate::base::{Shared, usage};

/// User code that the kernel calls. Each call works on a copy, so it may outlive the hook.
pub(super) struct Hook<T: ?Sized + 'static>(UnsafeCell<Option<Shared<T>>>);

impl<T: ?Sized> Hook<T> {
    pub(super) const fn none() -> Self {
        Self(UnsafeCell::new(None))
    }

    #[inline(always)]
    pub(super) fn is_set(&self) -> bool {
        // SAFETY: no borrow outlives a method of this type, and none of them runs user code.
        usage::HOOKS.possible() && unsafe { &*self.0.get() }.is_some()
    }

    #[inline(always)]
    pub(super) fn get(&self) -> Option<Shared<T>> {
        // SAFETY: as in `is_set`.
        if usage::HOOKS.possible() { unsafe { &*self.0.get() }.clone() } else { None }
    }

    /// A hook counts only once `usage::HOOKS` is noted.
    pub(super) fn replace(&self, hook: Option<Shared<T>>) -> Option<Shared<T>> {
        // SAFETY: as in `is_set`.
        unsafe { self.0.get().replace(hook) }
    }
}
