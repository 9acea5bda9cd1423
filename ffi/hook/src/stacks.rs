//! The bounds of the caller's stack, which interpreters and garbage collectors ask for.

#![allow(unsafe_code)]

use core::ffi::{c_int, c_void};
use core::ptr;

use cokern::stack::{Bounds, bounds_holding};
use libc::{pthread_attr_t, pthread_t};

use crate::interpose::{interpose, only_if};
use crate::owned::stack_position;

interpose! {
    fn pthread_getattr_np(thread: pthread_t, attributes: *mut pthread_attr_t) -> c_int = |real| own_attributes(thread, attributes, real);
}

/// The start of glibc's `pthread_attr_t`. It is written directly, since `pthread_attr_setstack`
/// refuses a stack that is too small for a thread.
#[repr(C)]
struct Attributes {
    priority: c_int,
    policy: c_int,
    flags: c_int,
    guard_size: usize,
    stack_end: *mut c_void,
    stack_size: usize,
}

/// The thread's attributes with the stack of the calling task, coroutine or job, if there is one.
unsafe fn own_attributes(
    thread: pthread_t,
    attributes: *mut pthread_attr_t,
    real: impl FnOnce() -> c_int,
) -> Option<c_int> {
    // SAFETY: `pthread_self` has no requirements.
    only_if(thread == unsafe { libc::pthread_self() })?;
    let Bounds { stack, guard } = bounds_holding(stack_position())?;
    let result = real();
    if result == 0 {
        // SAFETY: the real call has filled them in.
        let attributes = unsafe { &mut *attributes.cast::<Attributes>() };
        attributes.guard_size = guard;
        attributes.stack_end = ptr::with_exposed_provenance_mut(stack.end);
        attributes.stack_size = stack.len();
    }
    Some(result)
}
