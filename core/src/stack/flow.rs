//! A stack that is entered like a call, and comes back to whoever entered it.

use core::ops::Range;
use core::ptr::NonNull;

use cokern_asm::{Context, Entry, Parent};

use super::{Header, Record, Stack};
use crate::base::assert_may_switch;

/// The control block of a coroutine or a segment.
#[repr(C)]
pub(crate) struct Flow {
    pub(crate) header: Header,
    context: Context,
    pub(crate) parent: Parent,
}

const _: () = assert!(size_of::<Flow>() <= size_of::<Record>());

impl Flow {
    /// Makes the first [`Flow::enter`] call `entry` with its message and the flow's address.
    ///
    /// # Safety
    /// `frames` came from this stack's [`Header::frames`].
    #[inline]
    pub(crate) unsafe fn start(
        stack: Stack,
        frames: Range<*mut u8>,
        entry: Entry,
    ) -> NonNull<Self> {
        let flow = stack.into_raw().cast::<Self>();
        let raw = flow.as_ptr();
        // SAFETY: the record has room for a flow, and never moves. The stack's guard covers its size.
        unsafe {
            (&raw mut (*raw).context).write(Context::empty());
            (&raw mut (*raw).parent).write(Parent::detached());
            (*raw).context.prepare(frames, &(*raw).parent, entry, raw.cast());
        }
        flow
    }

    /// Continues the flow until it leaves with a message, or ends, which gives null.
    ///
    /// # Safety
    /// The flow is stopped and has not ended. The call is inside [`Header::protected`], or the
    /// stack has no follower.
    #[inline(always)]
    pub(crate) unsafe fn enter(&self, message: *mut ()) -> *mut () {
        assert_may_switch();
        // SAFETY: as the caller promises; flows are `!Send`.
        unsafe { cokern_asm::switch_sharing(self.parent.context(), &self.context, message, self) }
    }

    /// Goes back to whoever entered the flow.
    ///
    /// # Safety
    /// The caller runs on this flow.
    #[inline(always)]
    pub(crate) unsafe fn leave(&self, message: *mut ()) -> *mut () {
        assert_may_switch();
        // SAFETY: while the flow runs, its parent is stopped in `enter`.
        unsafe { cokern_asm::switch_sharing(&self.context, self.parent.context(), message, self) }
    }
}
