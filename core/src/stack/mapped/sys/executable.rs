//! Whether stacks have to be executable, as for the trampolines of GCC's nested functions.

#![allow(unsafe_code)]

use core::ffi::{c_int, c_void};
use core::ptr;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// It stays set when the object is unloaded, as in glibc.
static REQUESTED: AtomicBool = AtomicBool::new(false);

/// What [`check_loaded_objects`] has found so far.
pub(super) fn is_requested() -> bool {
    REQUESTED.load(Relaxed)
}

/// Whether the program or a library asks for executable stacks. It takes a recursive lock of the
/// loader.
pub(in crate::stack::mapped) fn check_loaded_objects() -> bool {
    // SAFETY: the callback ignores its data.
    if !is_requested() && unsafe { libc::dl_iterate_phdr(Some(asks), ptr::null_mut()) } != 0 {
        REQUESTED.store(true, Relaxed);
    }
    is_requested()
}

unsafe extern "C" fn asks(object: *mut libc::dl_phdr_info, _: usize, _: *mut c_void) -> c_int {
    // SAFETY: the loader passes a valid object, which has that many program headers.
    let mut headers = unsafe {
        (0..(*object).dlpi_phnum).map(|index| (*object).dlpi_phdr.add(index.into()).read())
    };
    headers.any(|one| one.p_type == libc::PT_GNU_STACK && one.p_flags & libc::PF_X != 0).into()
}
