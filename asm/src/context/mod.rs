//! Saved contexts, and the switch between them.

#![allow(unsafe_code)]

#[cfg(annotated)]
mod annotate;
#[cfg(windows)]
mod growth;

use core::cell::Cell;
use core::ops::Range;
use core::ptr;

use crate::arch;
#[cfg(windows)]
pub use growth::Growth;

/// The function at the bottom of a stack. It gets the first switch's message and the `data` given
/// to [`Context::prepare`]. When it returns, its [`Parent`] continues with a null message.
pub type Entry = unsafe extern "C" fn(message: *mut (), data: *mut ());

/// A stopped flow of control.
#[derive(Debug)]
#[repr(C)]
pub struct Context {
    #[cfg(annotated)]
    tools: annotate::ToolState,
    /// Must be the last field: in a [`Parent`], it and `return_address` form a frame-pointer
    /// record.
    frame: Cell<*mut u8>,
}

impl Context {
    /// A context that holds nothing yet.
    #[inline]
    pub const fn empty() -> Self {
        Self {
            #[cfg(annotated)]
            tools: annotate::ToolState::empty(),
            frame: Cell::new(ptr::null_mut()),
        }
    }

    /// Makes the next switch to this context call `entry` on `stack`.
    ///
    /// # Safety
    /// `stack` is unused memory, large enough for all that `entry` does, and its end is aligned to
    /// [`STACK_ALIGN`](crate::STACK_ALIGN). It, `self` and `parent` stay in place while `entry`
    /// can run. `parent` holds a stopped context when `entry` returns, and either that or nothing
    /// (see [`Parent::detach`]) while it runs.
    #[inline]
    pub unsafe fn prepare(
        &self,
        stack: Range<*mut u8>,
        parent: &Parent,
        entry: Entry,
        data: *mut (),
    ) {
        #[cfg(annotated)]
        // SAFETY: the caller vouches for the stack and the parent.
        let (stack, entry, data) = unsafe { annotate::wrap(self, stack, parent, entry, data) };
        let link = parent.context.frame.as_ptr();
        // SAFETY: the caller vouches for the stack.
        self.frame.set(unsafe { arch::first_frame(stack, link, entry, data) });
    }

    /// The stack pointer at which this context last stopped.
    #[inline]
    pub fn stack_pointer(&self) -> usize {
        self.frame.get().addr().wrapping_sub(arch::FRAME_BIAS)
    }
}

/// The context that a stack returns to, and that its backtraces continue into.
#[derive(Debug)]
#[repr(C)]
pub struct Parent {
    context: Context,
    return_address: usize,
}

impl Parent {
    /// A placeholder, which must be replaced before a stack is prepared with it.
    #[inline]
    pub const fn empty() -> Self {
        Self { context: Context::empty(), return_address: 0 }
    }

    /// A parent that holds nothing yet, and ends backtraces.
    #[inline]
    pub fn detached() -> Self {
        let parent = Self { return_address: arch::root_return_address(), ..Self::empty() };
        parent.detach();
        parent
    }

    /// Where the parent's flow of control is saved.
    #[inline]
    pub fn context(&self) -> &Context {
        &self.context
    }

    /// Forgets the saved context, so that backtraces end here.
    #[inline]
    pub fn detach(&self) {
        self.context.frame.set(arch::detached());
    }

    /// Runs `f` while backtraces through this parent continue into `stopped` instead.
    ///
    /// # Safety
    /// Nothing switches to this parent during `f`, and `f` does not unwind. `stopped` holds a
    /// stopped context throughout, or is that of a detached parent.
    pub unsafe fn redirect<T>(&self, stopped: &Context, f: impl FnOnce() -> T) -> T {
        let own = self.context.frame.replace(stopped.frame.get());
        let value = f();
        self.context.frame.set(own);
        value
    }
}

/// Stops the running flow of control into `from`, and continues `to` with `message`.
///
/// Returns the message of the switch that later continues `from`.
///
/// # Safety
/// `to` was prepared or stopped on this thread and has not been continued since. Its stack is
/// intact, and it is not `from`. On bare metal, [`in_critical_section`] is false.
///
/// [`in_critical_section`]: crate::in_critical_section
#[inline(always)]
pub unsafe fn switch(from: &Context, to: &Context, message: *mut ()) -> *mut () {
    // SAFETY: `to` holds a switch frame, as the caller promises.
    unsafe {
        #[cfg(annotated)]
        return annotate::switch(from, to, message);
        #[cfg(not(annotated))]
        return arch::switch(from.frame.as_ptr(), to.frame.get(), message);
    }
}

/// [`switch`] among contexts that all work on `shared`.
///
/// Where it pays, the pointer stays in a register. The next switch then need not wait for it to be
/// loaded from the new stack.
///
/// # Safety
/// As for [`switch`]. Also, all switches among a parent and its children are of this kind, with the
/// same `shared`.
#[inline(always)]
pub unsafe fn switch_sharing<T>(
    from: &Context,
    to: &Context,
    message: *mut (),
    shared: &T,
) -> *mut () {
    let _shared = ptr::from_ref(shared).cast::<()>();
    // SAFETY: as the caller promises.
    unsafe {
        #[cfg(all(switch = "x86_64", not(annotated)))]
        return arch::switch_sharing(from.frame.as_ptr(), to.frame.get(), message, _shared);
        #[cfg(not(all(switch = "x86_64", not(annotated))))]
        return switch(from, to, message);
    }
}

/// [`switch_sharing`] between two children of one parent, which is shorter on some processors. The
/// message that `to` gets is arbitrary.
///
/// # Safety
/// As for [`switch_sharing`]. The caller runs on a prepared stack, and so does `to`.
#[inline(always)]
pub unsafe fn switch_siblings<T>(from: &Context, to: &Context, _shared: &T) {
    // SAFETY: as the caller promises.
    unsafe {
        #[cfg(sibling_switch)]
        arch::switch_siblings(from.frame.as_ptr(), to.frame.get());
        #[cfg(not(sibling_switch))]
        switch_sharing(from, to, ptr::null_mut(), _shared);
    }
}
