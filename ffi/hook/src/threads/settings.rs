//! The signal mask, the stack for signals and the locale. The real calls change them, and we only take note.

#![allow(unsafe_code)]

use core::ffi::{c_int, c_void};

use cokern_ffi::context::Origin;
use libc::{locale_t, sigset_t};

use crate::interpose::{interpose, only_if, own_task};
use crate::owned::mask;

interpose! {
    fn pthread_sigmask(how: c_int, set: *const sigset_t, old: *mut sigset_t) -> c_int = |_| only_if(!set.is_null()).and_then(|()| changing_mask());
    fn sigprocmask(how: c_int, set: *const sigset_t, old: *mut sigset_t) -> c_int = |_| only_if(!set.is_null()).and_then(|()| changing_mask());
    fn sigblock(signals: c_int) -> c_int = |_| changing_mask();
    fn sigsetmask(signals: c_int) -> c_int = |_| changing_mask();
    fn sighold(signal: c_int) -> c_int = |_| changing_mask();
    fn sigrelse(signal: c_int) -> c_int = |_| changing_mask();
    fn setcontext(context: *const c_void) -> c_int = |_| changing_mask();

    fn sigaltstack(new: *const libc::stack_t, old: *mut libc::stack_t) -> c_int = |_| {
        let task = own_task().filter(|task| !new.is_null() && task.origin != Origin::Run)?;
        task.keep_libc_state();
        task.libc_state.start_swapping_signal_stack();
        None
    };

    fn uselocale, __uselocale(locale: locale_t) -> locale_t = |_| {
        own_task().filter(|_| !locale.is_null())?.keep_libc_state();
        None
    };
}

fn changing_mask<T>() -> Option<T> {
    mask::mark_stale();
    None
}
