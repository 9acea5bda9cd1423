//! A stack that is entered like a call, and comes back to whoever entered it.

#![allow(unsafe_code)]

use core::cell::Cell;
use core::ops::Range;
use core::ptr::NonNull;

use cokern_asm::{Context, Entry, Parent};

use super::{Block, Header, Stack};
use crate::base::{assert_may_switch, depth};

/// The control block of a coroutine or a segment.
#[repr(C)]
pub(crate) struct Flow {
    pub(crate) header: Header,
    context: Context,
    pub(crate) parent: Parent,
    /// A suspend needs the stack pointer below this. It is `header.high`, or zero inside
    /// [`Header::without_suspending`], so one comparison checks both.
    pub(super) suspend_limit: Cell<usize>,
    /// While it is [part of a task](Header::nest): what the task pointed at before.
    pub(super) outer: Cell<Option<NonNull<Header>>>,
}

const _: () = assert!(Block::holds::<Flow>());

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
        let flow = stack.into_block().into_raw().cast::<Self>();
        let raw = flow.as_ptr();
        // SAFETY: the record has room for a flow, and never moves. The stack's guard covers its size.
        unsafe {
            (&raw mut (*raw).context).write(Context::empty());
            (&raw mut (*raw).parent).write(Parent::detached());
            (&raw mut (*raw).suspend_limit).write(Cell::new((*raw).header.high().addr()));
            (&raw mut (*raw).outer).write(Cell::new(None));
            (*raw).header.prepare(&(*raw).context, frames, &(*raw).parent, entry, raw.cast());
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
        let paused = depth::pause();
        // SAFETY: as the caller promises; flows are `!Send`.
        let reply = unsafe {
            cokern_asm::switch_sharing(self.parent.context(), &self.context, message, self)
        };
        paused.resume();
        reply
    }

    /// Whether the caller runs on this flow's own stack, and may [leave](Flow::leave) it.
    #[inline(always)]
    pub(crate) fn may_leave(&self) -> bool {
        let pointer = cokern_asm::stack_pointer();
        self.header.low().addr() <= pointer && pointer < self.suspend_limit.get()
    }

    /// Whether it [may not leave](Header::without_suspending), even from one of its segments.
    pub(crate) fn is_suspend_forbidden(&self) -> bool {
        self.suspend_limit.get() == 0
    }

    /// Goes back to whoever entered the flow.
    ///
    /// # Safety
    /// The caller runs on this flow.
    #[inline(always)]
    pub(crate) unsafe fn leave(&self, message: *mut ()) -> *mut () {
        assert_may_switch();
        let paused = self.header.end_turn(|| 0);
        // SAFETY: while the flow runs, its parent is stopped in `enter`.
        let reply = unsafe {
            cokern_asm::switch_sharing(&self.context, self.parent.context(), message, self)
        };
        self.header.begin_turn(paused, || 0);
        reply
    }
}
