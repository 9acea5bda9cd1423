//! Continuing on another stack. No frame ever moves, so addresses stay valid.

#![allow(unsafe_code)]

use core::mem::ManuallyDrop;
use core::ptr::NonNull;

use super::{Flow, Header, Role, Stack};
use crate::base::unwind::{self, Outcome};
use crate::base::{Result, usage};

impl Header {
    /// The free bytes below the caller, which runs on this owner.
    #[inline]
    pub(crate) fn remaining(&self) -> usize {
        self.innermost().room_below(cokern_asm::stack_pointer())
    }

    /// Runs `f` on `segment`, which counts as the caller's stack meanwhile.
    ///
    /// # Safety
    /// The caller runs on this owner.
    #[inline(never)]
    pub(crate) unsafe fn extend<T>(&self, segment: Stack, f: impl FnOnce() -> T) -> Result<T> {
        let owner = self.innermost_owner();
        owner.may_nest(segment.header())?;
        // SAFETY: the segment is unused, and `f`'s panic is caught.
        let outcome = unsafe {
            segment.header().begin(Role::Segment, owner.name())?;
            segment.call(|flow| {
                usage::NESTING.note();
                let outer = owner.inner.replace(Some(NonNull::from(flow).cast()));
                let outcome = unwind::catch(f);
                owner.inner.set(outer);
                outcome
            })
        }?;
        Ok(outcome.unwrap_or_else(|panic| panic.resume()))
    }
}

impl Stack {
    /// Calls `f` on this stack, and then releases it.
    ///
    /// # Safety
    /// `f` does not unwind, and leaves the flow as it found it.
    pub(crate) unsafe fn call<F: FnOnce(&Flow) -> Outcome<T>, T>(self, f: F) -> Result<Outcome<T>> {
        unsafe extern "C" fn entry<F: FnOnce(&Flow) -> Outcome<T>, T>(f: *mut (), flow: *mut ()) {
            // SAFETY: `call` gives the closure away, and has left room for the outcome.
            unsafe {
                let flow = &*flow.cast::<Flow>();
                flow.header.payload::<Outcome<T>>().write(f.cast::<F>().read()(flow));
            }
        }
        let (frames, mut f) = (self.header().frames::<(), T>()?, ManuallyDrop::new(f));
        // SAFETY: nothing can leave this flow but by returning from the entry: whoever suspends or
        // parks on it saves the context of its owner. If that never goes on, neither does this frame.
        unsafe {
            let start = Flow::start(self, frames, entry::<F, T>);
            let flow = start.as_ref();
            flow.header.protected(|| flow.enter((&raw mut f).cast()));
            let outcome = flow.header.payload::<Outcome<T>>().read();
            drop(Self::from_raw(start.cast()));
            Ok(outcome)
        }
    }
}
