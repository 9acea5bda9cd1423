//! The ways to make a process that run no fork handlers.

#![allow(unsafe_code)]

use core::ffi::{c_int, c_void};

use cokern_ffi::io::fork::without_handlers;
use cokern_ffi::sys;

use crate::interpose::{forward, interpose};

type Pointer = *const c_void;

forward! {
    fn _Fork() -> libc::pid_t = |real| without_handlers(real, |&child| child != 0);
    // This is variadic, as `fcntl` is. Its child calls `entry`, and never returns here.
    fn clone(entry: Pointer, stack: Pointer, flags: c_int, argument: Pointer, parent: Pointer, tls: Pointer, child: Pointer) -> c_int =
        |real| if flags & libc::CLONE_THREAD == 0 { without_handlers(real, |_| true) } else { real() };
}

interpose! {
    fn posix_spawn(child: Pointer, path: Pointer, actions: Pointer, attributes: Pointer, arguments: Pointer, environment: Pointer) -> c_int = |_| sharing();
    fn posix_spawnp(child: Pointer, path: Pointer, actions: Pointer, attributes: Pointer, arguments: Pointer, environment: Pointer) -> c_int = |_| sharing();
}

/// The child may be given a listener.
fn sharing<T>() -> Option<T> {
    sys::note_fork();
    None
}
