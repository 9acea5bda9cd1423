//! Stacks that count as part of another: segments, and the coroutines that a task resumes.
//!
//! A task points straight at its innermost coroutine, and that at its segment. So finding the stack
//! in use takes two steps at most, however deep the nesting.

#![allow(unsafe_code)]

use core::iter;
use core::ptr::NonNull;

use super::{Flow, Header, Role};
use crate::base::unwind::Defer;
use crate::base::usage;

impl Header {
    #[inline(always)]
    fn inner(&self) -> Option<&Flow> {
        let inner = if usage::NESTING.possible() { self.inner.get() } else { None };
        // SAFETY: only flows are linked, and only while a frame of the owner keeps them alive.
        inner.map(|inner| unsafe { inner.cast().as_ref() })
    }

    /// The innermost coroutine that runs as part of this task.
    #[inline(always)]
    fn coroutine(&self) -> Option<&Flow> {
        self.inner().filter(|flow| flow.header.role() == Role::Coroutine)
    }

    /// The task or coroutine whose code runs now.
    #[inline]
    pub(crate) fn innermost_owner(&self) -> &Self {
        self.coroutine().map_or(self, |flow| &flow.header)
    }

    /// The stack on which that code runs.
    #[inline]
    pub(crate) fn innermost(&self) -> &Self {
        let owner = self.innermost_owner();
        owner.inner().map_or(owner, |segment| &segment.header)
    }

    /// Whether the caller runs on this stack, or on one that counts as it.
    #[inline(always)]
    pub(crate) fn is_running(&self) -> bool {
        self.contains(cokern_asm::stack_pointer())
            || usage::NESTING.possible() && self.is_running_inside()
    }

    #[cold]
    fn is_running_inside(&self) -> bool {
        #[cfg(all(feature = "libc", windows))]
        self.innermost().abort_if_just_below();
        self.innermost().contains(cokern_asm::stack_pointer())
    }

    /// This task, and every coroutine that runs as part of it.
    pub(crate) fn owners(&self) -> impl Iterator<Item = &Self> {
        let coroutines = iter::successors(self.coroutine(), |flow| {
            // SAFETY: a coroutine stays alive while it waits for the one that it has resumed.
            let outer = flow.outer.get().map(|outer| unsafe { outer.cast::<Flow>().as_ref() });
            outer.filter(|outer| outer.header.role() == Role::Coroutine)
        });
        iter::once(self).chain(coroutines.map(|flow| &flow.header))
    }

    /// Makes `coroutine` part of this task until the result is dropped.
    ///
    /// # Safety
    /// The caller runs on this task. It switches to `coroutine` next, and drops the result as soon
    /// as that has switched back.
    #[inline]
    pub(crate) unsafe fn nest(&self, coroutine: NonNull<Flow>) -> impl Drop {
        usage::NESTING.note();
        let outer = self.inner.replace(Some(coroutine.cast()));
        // SAFETY: the caller is about to run it.
        unsafe { coroutine.as_ref() }.outer.set(outer);
        Defer(move || self.inner.set(outer))
    }

    /// Runs `f`, which may call the program's code, while the caller relies on staying on this task.
    ///
    /// If the caller is in a coroutine, that code could suspend it. The task could then end, and
    /// leave the caller with a dangling pointer. So such a suspend panics.
    #[inline(always)]
    pub(crate) fn without_suspending<T>(&self, f: impl FnOnce() -> T) -> T {
        let _allow = self.coroutine().map(|flow| {
            let before = flow.suspend_limit.replace(0);
            Defer(move || flow.suspend_limit.set(before))
        });
        f()
    }
}
