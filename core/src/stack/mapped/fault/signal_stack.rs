//! Each thread's stack for the handler: the one that overflowed is no use.

#![allow(unsafe_code)]

use core::ffi::c_void;
use core::{mem, ptr};

use spin::Once;

use crate::base::{Error, Result};
use crate::stack::mapped::sys;

/// The program's handlers with `SA_ONSTACK` run here too, and may have counted on a thread's whole stack.
/// Only the pages that they touch take memory.
const SIGNAL_STACK_BYTES: usize = 1 << 20;

/// Marks a thread that already had a signal stack.
const FOREIGN: *mut c_void = ptr::without_provenance_mut(1);

/// Gives this thread a signal stack, unless it has one.
pub(in crate::stack::mapped) fn provide_signal_stack() -> Result<()> {
    static SIGNAL_STACK: Once<libc::pthread_key_t> = Once::new();
    let key = *SIGNAL_STACK.try_call_once(create_key)?;
    // SAFETY: the key is valid, and its values are those that `free_signal_stack` expects.
    unsafe {
        if libc::pthread_getspecific(key).is_null() {
            let stack = signal_stack()?;
            if libc::pthread_setspecific(key, stack) != 0 {
                free_signal_stack(stack);
                return Err(Error::OutOfMemory);
            }
        }
    }
    Ok(())
}

fn create_key() -> Result<libc::pthread_key_t> {
    let mut key = 0;
    // SAFETY: the pointer is to a local.
    match unsafe { libc::pthread_key_create(&mut key, Some(free_signal_stack)) } {
        0 => Ok(key),
        code => Err(Error::Os(code)),
    }
}

fn signal_stack() -> Result<*mut c_void> {
    let guard = sys::page_size();
    // SAFETY: the pointers are to a local, and to a mapping that is ours.
    unsafe {
        let mut stack: libc::stack_t = mem::zeroed();
        libc::sigaltstack(ptr::null(), &mut stack);
        if stack.ss_flags & libc::SS_DISABLE == 0 {
            return Ok(FOREIGN);
        }
        let start = sys::reserve(guard + SIGNAL_STACK_BYTES)?.as_ptr();
        sys::commit(start, guard, guard + SIGNAL_STACK_BYTES)
            .inspect_err(|_| free_signal_stack(start.cast()))?;
        (stack.ss_sp, stack.ss_size, stack.ss_flags) =
            (start.add(guard).cast(), SIGNAL_STACK_BYTES, 0);
        libc::sigaltstack(&stack, ptr::null_mut());
        Ok(start.cast())
    }
}

/// # Safety
/// `start` came from this thread's [`signal_stack`].
unsafe extern "C" fn free_signal_stack(start: *mut c_void) {
    if start != FOREIGN {
        // SAFETY: the mapping is ours, and is out of use before it goes.
        unsafe {
            let mut none: libc::stack_t = mem::zeroed();
            // Apple's systems check the size even then.
            (none.ss_flags, none.ss_size) = (libc::SS_DISABLE, SIGNAL_STACK_BYTES);
            libc::sigaltstack(&none, ptr::null_mut());
            sys::release(start.cast(), sys::page_size() + SIGNAL_STACK_BYTES);
        }
    }
}
