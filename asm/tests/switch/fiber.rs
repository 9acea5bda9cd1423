//! The least that runs a closure on a stack.

use std::ptr::null_mut;

use cokern_asm::{Context, Parent, STACK_ALIGN, switch};

pub(crate) struct Fiber<'a> {
    pub(crate) context: Context,
    pub(crate) parent: Parent,
    body: &'a dyn Fn(&Fiber, usize),
}

/// Memory for a stack, filled with junk.
pub(crate) fn stack() -> Vec<u8> {
    vec![0xa5; 512 * 1024]
}

/// Lends `test` a fiber that will run `body` on `stack`. The test runs it to its end, or not at all.
pub(crate) fn with_fiber(
    stack: &mut [u8],
    body: impl Fn(&Fiber, usize),
    test: impl FnOnce(&Fiber),
) {
    unsafe extern "C" fn entry(message: *mut (), data: *mut ()) {
        // SAFETY: the data is the fiber, which outlives its stack's frames.
        let fiber = unsafe { &*data.cast::<Fiber>() };
        (fiber.body)(fiber, message.addr());
    }
    let fiber = Fiber { context: Context::empty(), parent: Parent::detached(), body: &body };
    let mut stack = stack.as_mut_ptr_range();
    stack.end = stack.end.map_addr(|end| end & !(STACK_ALIGN - 1));
    // SAFETY: the stack and the fiber stay in place until `test` returns.
    unsafe {
        fiber.context.prepare(stack, &fiber.parent, entry, (&raw const fiber).cast_mut().cast());
    }
    test(&fiber);
}

#[inline(always)]
pub(crate) fn pass(from: &Context, to: &Context, message: usize) -> usize {
    // SAFETY: the tests continue only stopped contexts.
    unsafe { switch(from, to, null_mut::<()>().with_addr(message)).addr() }
}

impl Fiber<'_> {
    #[inline(always)]
    pub(crate) fn resume(&self, message: usize) -> usize {
        pass(self.parent.context(), &self.context, message)
    }

    #[inline(always)]
    pub(crate) fn suspend(&self, message: usize) -> usize {
        pass(&self.context, self.parent.context(), message)
    }
}
