//! The code inside a timeout or a shield.

#![allow(unsafe_code)]

use super::Cx;
use crate::kernel::block::{Bounds, Outer};

/// Puts the outer bounds back when dropped.
///
/// It stores no `TaskPtr` (invariant 2). If a coroutine suspends inside it, the task gets its old
/// bounds back at once, and dropping it later does nothing.
pub(crate) struct Region<'a> {
    cx: &'a Cx,
    outer: Outer,
}

impl<'a> Region<'a> {
    /// Gives the calling task, if there is one, the `inner` bounds. Unless they are a shield, its
    /// present ones go on applying too.
    #[inline]
    pub(crate) fn enter(cx: &'a Cx, inner: Bounds) -> Option<Self> {
        // SAFETY: no user code runs here.
        unsafe {
            let task = cx.scheduler().task_here()?;
            let Bounds { deadline, shielded } = if inner.shielded { inner } else { task.bounds() };
            let inner = Bounds { deadline: deadline.min(inner.deadline), shielded };
            Some(Self { cx, outer: task.enter_region(Some(inner)) })
        }
    }

    /// Whether a call has failed because of this region's deadline, and of nothing further out.
    pub(crate) fn has_expired(&self) -> bool {
        let now = self.cx.scheduler().now();
        // SAFETY: no user code runs here.
        unsafe { self.cx.scheduler().task_here() }.is_some_and(|task| {
            task.is_in_region()
                && task.is_interrupted()
                && task.deadline() <= now
                && !task.is_interrupted_outside(self.outer, now)
        })
    }
}

impl Drop for Region<'_> {
    #[inline]
    fn drop(&mut self) {
        let scheduler = self.cx.scheduler();
        // SAFETY: no user code runs here.
        unsafe {
            if let Some(task) = scheduler.task_here().filter(|task| task.is_in_region()) {
                task.leave_region(self.outer, || scheduler.now());
            }
        }
    }
}
