//! Tells AddressSanitizer, ThreadSanitizer and Valgrind about stacks and switches.
//!
//! A stack is registered with the tools at the first switch to it, and unregistered by its parent
//! once its entry has returned. So a context that never starts, or is prepared again, leaks
//! nothing.

#![allow(unsafe_code)]

mod sanitizers;
mod valgrind;

use core::cell::Cell;
use core::ops::Range;
use core::ptr::{self, null_mut};

use super::{Context, Entry, Parent};
use crate::arch;
use sanitizers::{Bounds, Fiber, asan, tsan};

/// What the tools need to know to continue a context.
#[derive(Debug)]
pub(super) struct ToolState {
    /// Set from `prepare` until the first switch.
    unstarted: Cell<*const Root>,
    bounds: Cell<Bounds>,
    /// Where AddressSanitizer keeps this context's locals, to detect use after return.
    fake_stack: Cell<*mut ()>,
    fiber: Cell<Fiber>,
}

impl ToolState {
    pub(super) const fn empty() -> Self {
        Self {
            unstarted: Cell::new(ptr::null()),
            bounds: Cell::new(Bounds { start: null_mut(), size: 0 }),
            fake_stack: Cell::new(null_mut()),
            fiber: Cell::new(null_mut()),
        }
    }
}

/// The real entry and what is needed to unregister the stack. It is stored at the stack's top.
#[repr(align(16))]
struct Root {
    entry: Entry,
    data: *mut (),
    parent: *const Parent,
    bounds: Bounds,
    valgrind_id: Cell<usize>,
    /// The last switch, which leaves the stack for good, saves its context here.
    finished: Context,
}

/// What an annotated switch really passes: the caller's message, and what the other side needs in
/// order to complete the switch.
#[derive(Clone, Copy)]
struct Handover {
    message: *mut (),
    from: *const Context,
    /// The stack that was left for good, if any.
    retired: *const Root,
}

/// Returns the stack, entry and data with which `context` runs `entry` under annotation.
///
/// # Safety
/// As for [`Context::prepare`].
pub(super) unsafe fn wrap(
    context: &Context,
    stack: Range<*mut u8>,
    parent: &Parent,
    entry: Entry,
    data: *mut (),
) -> (Range<*mut u8>, Entry, *mut ()) {
    let bounds = Bounds { start: stack.start, size: stack.end.addr() - stack.start.addr() };
    let (valgrind_id, finished) = (Cell::new(0), Context::empty());
    let aligned = stack.end.map_addr(|end| end & !(align_of::<Root>() - 1));
    // SAFETY: the caller vouches for the stack.
    let root =
        unsafe { arch::push(aligned, Root { entry, data, parent, bounds, valgrind_id, finished }) };
    context.tools.unstarted.set(root.cast());
    context.tools.bounds.set(bounds);
    (stack.start..root, run, root.cast())
}

unsafe extern "C" fn run(handover: *mut (), root: *mut ()) {
    // SAFETY: `wrap` passed the root, and the rest is promised to `Context::prepare`.
    unsafe {
        let root = &*root.cast::<Root>();
        (root.entry)(arrive(handover, null_mut()), root.data);
        let last = Handover { message: null_mut(), from: &root.finished, retired: root };
        hand_over((*root.parent).context(), last);
    }
}

/// # Safety
/// As for [`crate::switch`].
#[inline(always)]
pub(super) unsafe fn switch(from: &Context, to: &Context, message: *mut ()) -> *mut () {
    // SAFETY: passed on to the caller.
    unsafe { hand_over(to, Handover { message, from, retired: ptr::null() }) }
}

// ThreadSanitizer keeps a call stack for each fiber. So no function may return between telling it
// of the switch and making the switch, or it would pop a frame from the wrong fiber.
unsafe fn hand_over(to: &Context, mut handover: Handover) -> *mut () {
    // SAFETY: the callers pass live contexts, and an unstarted one has its root.
    unsafe {
        let from = &*handover.from;
        if let Some(root) = to.tools.unstarted.replace(ptr::null()).as_ref() {
            root.valgrind_id.set(valgrind::register(root.bounds));
            to.tools.fiber.set(tsan().map_or(null_mut(), |tsan| (tsan.create)(0)));
        }
        from.tools.unstarted.set(ptr::null());
        let (save, frame) = (from.frame.as_ptr(), to.frame.get());
        if let Some(asan) = asan() {
            let Bounds { start, size } = to.tools.bounds.get();
            (asan.start_switch)(from.tools.fake_stack.as_ptr(), start, size);
        }
        if let Some(tsan) = tsan() {
            from.tools.fiber.set((tsan.current)());
            (tsan.switch)(to.tools.fiber.get(), 0);
        }
        let reply = arch::switch(save, frame, (&raw mut handover).cast());
        arrive(reply, from.tools.fake_stack.get())
    }
}

/// Completes a switch on the new stack, and returns its message.
unsafe fn arrive(handover: *mut (), fake_stack: *mut ()) -> *mut () {
    // SAFETY: every annotated switch passes a `Handover`, and the stack that it left is intact.
    unsafe {
        let Handover { message, from, retired } = handover.cast::<Handover>().read();
        if let Some(asan) = asan() {
            (*from).tools.bounds.set(asan.finish(fake_stack));
        }
        if !retired.is_null() {
            retire(retired);
        }
        message
    }
}

/// Unregisters a finished stack, so that its memory can be used for anything.
unsafe fn retire(root: *const Root) {
    // SAFETY: the root is intact, and nothing runs on its stack again.
    unsafe {
        let Root { bounds, valgrind_id, finished, .. } = root.read();
        if let Some(asan) = asan() {
            asan.destroy(finished.tools.fake_stack.get());
            // Only the frames that never returned are still poisoned, so unpoison just those.
            let last = finished.stack_pointer();
            (asan.unpoison)(bounds.start.with_addr(last), root.addr() - last);
        }
        if let Some(tsan) = tsan() {
            (tsan.destroy)(finished.tools.fiber.get());
        }
        valgrind::deregister(valgrind_id.get(), bounds);
    }
}
