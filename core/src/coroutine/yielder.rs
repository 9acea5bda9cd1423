//! A coroutine's handle to itself.

#![allow(unsafe_code)]

use core::fmt;
use core::marker::PhantomData;
use core::mem::ManuallyDrop;

use crate::stack::{Flow, Header};

/// What a [`Coroutine`](crate::Coroutine) suspends itself with.
#[repr(transparent)]
pub struct Yielder<I, Y> {
    flow: Flow,
    types: PhantomData<*mut (I, Y)>,
}

impl<I, Y> Yielder<I, Y> {
    /// Gives `value` to whoever resumed the coroutine, and returns the input of the next resume.
    ///
    /// If the coroutine is dropped instead, this call unwinds.
    ///
    /// Do not call it in a destructor that runs because the coroutine panics. The whole thread would
    /// count as panicking until the coroutine is resumed, and every blocking call would fail.
    ///
    /// # Panics
    /// If it is not called on the coroutine's own stack, as by a scoped task that borrowed it; or
    /// if it is called by a poller, a waker, a policy or a listener in the middle of a task's call.
    #[inline(always)]
    #[track_caller]
    pub fn suspend(&self, value: Y) -> I {
        if !self.flow.may_leave() {
            self.assert_on_segment_and_free();
        }
        let mut value = ManuallyDrop::new(value);
        // SAFETY: we are on the flow. The resumer takes the value before anything else, and answers
        // with an `I` that it gives away, or with null.
        unsafe {
            let input = self.flow.leave((&raw mut value).cast());
            if input.is_null() { unwind_dropped() } else { input.cast::<I>().read() }
        }
    }

    /// The bytes of stack that are left below the caller.
    ///
    /// # Panics
    /// If it is not called on the coroutine's own stack.
    #[inline]
    #[track_caller]
    pub fn remaining_stack(&self) -> usize {
        self.assert_running();
        self.header().remaining()
    }

    /// Runs `f`, on a new mapped segment of `size` bytes if fewer than `red_zone` are left. See
    /// [`Cx::maybe_grow`](crate::Cx::maybe_grow). The coroutine can suspend from the segment.
    ///
    /// # Errors
    /// As [`Stack::new`](crate::stack::Stack::new); `f` has then not run.
    ///
    /// # Panics
    /// As [`remaining_stack`](Self::remaining_stack).
    #[cfg(feature = "libc")]
    #[inline]
    #[track_caller]
    pub fn maybe_grow<T>(
        &self,
        red_zone: usize,
        size: usize,
        f: impl FnOnce() -> T,
    ) -> crate::Result<T> {
        if self.remaining_stack() >= red_zone {
            return Ok(f());
        }
        // SAFETY: `remaining_stack` has shown that we run on this coroutine.
        unsafe { self.header().extend(crate::stack::Stack::new(size)?, f) }
    }

    #[inline(always)]
    #[track_caller]
    fn assert_running(&self) {
        assert!(self.header().is_running(), "a yielder was used outside its own coroutine");
    }

    #[cold]
    #[track_caller]
    fn assert_on_segment_and_free(&self) {
        self.assert_running();
        assert!(
            !self.flow.is_suspend_forbidden(),
            "a yielder was used by a poller, a waker, a policy or a listener"
        );
    }

    #[inline(always)]
    pub(super) fn header(&self) -> &Header {
        &self.flow.header
    }

    /// Its header, if the caller runs on it.
    pub(crate) fn running(&self) -> Option<core::ptr::NonNull<Header>> {
        self.header().is_running().then(|| self.header().into())
    }
}

#[cold]
fn unwind_dropped() -> ! {
    // Unlike `panic!`, this prints nothing.
    #[cfg(feature = "std")]
    std::panic::resume_unwind(alloc::boxed::Box::new("the coroutine was dropped"));
    #[cfg(not(feature = "std"))]
    unreachable!("a coroutine that cannot unwind is leaked")
}

impl<I, Y> fmt::Debug for Yielder<I, Y> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Yielder").field("name", &self.header().name()).finish_non_exhaustive()
    }
}
