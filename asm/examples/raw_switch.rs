//! Runs a function on another stack. It switches back once, and then returns.

#![allow(unsafe_code)]

use core::ptr::null_mut;

use cokern_asm::{Context, Parent, STACK_ALIGN, switch};

unsafe extern "C" fn double(message: *mut (), data: *mut ()) {
    // SAFETY: `data` is the pair in `main`, which is stopped in `parent`.
    unsafe {
        let (child, parent) = &*data.cast::<(Context, Parent)>();
        switch(child, parent.context(), message.map_addr(|number| 2 * number));
    }
}

fn main() {
    let mut memory = vec![0_u8; 64 * 1024];
    let mut stack = memory.as_mut_ptr_range();
    stack.end = stack.end.map_addr(|end| end & !(STACK_ALIGN - 1));
    let pair @ (child, parent) = &(Context::empty(), Parent::detached());

    // SAFETY: the stack and the pair outlive `double`, and each switch continues a stopped context.
    unsafe {
        child.prepare(stack, parent, double, (&raw const *pair).cast_mut().cast());
        assert_eq!(switch(parent.context(), child, 21 as *mut ()).addr(), 42);
        assert!(switch(parent.context(), child, null_mut()).is_null()); // It has returned.
    }
}
