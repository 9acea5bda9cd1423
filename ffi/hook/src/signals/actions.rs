//! Installing handlers, each behind [`deliver`].

#![allow(unsafe_code)]

use core::ffi::c_int;
use core::ptr;
use core::sync::atomic::Ordering::SeqCst;

use cokern::stack::exchange_fault_action;
use libc::{SIG_ERR, SIGSEGV, sigaction as Action, sighandler_t};

use super::delivery::{HANDLERS, Handler, deliver, installed};
use crate::interpose::{interpose, real};
use crate::owned::mask;

interpose! {
    fn sigaction, __sigaction(signal: c_int, new: *const Action, old: *mut Action) -> c_int = |_| set_action(signal, new, old);
    fn signal, bsd_signal, ssignal(signal: c_int, handler: sighandler_t) -> sighandler_t = |real| set_handler(signal, real);
    fn sysv_signal, __sysv_signal(signal: c_int, handler: sighandler_t) -> sighandler_t = |real| set_handler(signal, real);
    fn sigset(signal: c_int, handler: sighandler_t) -> sighandler_t = |real| {
        mask::mark_stale();
        set_handler(signal, real)
    };
}

fn wrapper() -> sighandler_t {
    deliver as Handler as sighandler_t
}

fn is_function(handler: sighandler_t) -> bool {
    ![libc::SIG_DFL, libc::SIG_IGN, wrapper()].contains(&handler)
}

unsafe fn real_action(signal: c_int, new: *const Action, old: *mut Action) -> c_int {
    // SAFETY: the contract of `sigaction`.
    unsafe { real!(sigaction(signal: c_int, new: *const Action, old: *mut Action) -> c_int) }
}

/// `sigaction`, except that the handler which reports stack overflows stays in front.
unsafe fn exchange(signal: c_int, new: Option<&Action>, old: *mut Action) -> c_int {
    // SAFETY: the contract of `sigaction`.
    unsafe {
        let Some(behind) = (signal == SIGSEGV).then(|| exchange_fault_action(new)).flatten() else {
            return real_action(signal, new.map_or(ptr::null(), ptr::from_ref), old);
        };
        if !old.is_null() {
            old.write(behind);
        }
    }
    0
}

unsafe fn set_action(signal: c_int, new: *const Action, old: *mut Action) -> Option<c_int> {
    let slot = HANDLERS.get(usize::try_from(signal).ok()?)?;
    // SAFETY: the contract of `sigaction`.
    unsafe {
        let (before, mut new) = (slot.load(SeqCst), new.as_ref().copied());
        if let Some(new) = new.as_mut().filter(|new| is_function(new.sa_sigaction)) {
            slot.store(core::mem::replace(&mut new.sa_sigaction, wrapper()), SeqCst);
        }
        let result = exchange(signal, new.as_ref(), old);
        if let Some(old) = old.as_mut().filter(|old| result == 0 && old.sa_sigaction == wrapper()) {
            old.sa_sigaction = before;
        }
        Some(result)
    }
}

/// For `signal` and its kin, each of which implies different flags: lets the real call install the
/// handler, and then installs what it made as `sigaction` would.
fn set_handler(signal: c_int, real: impl FnOnce() -> sighandler_t) -> Option<sighandler_t> {
    HANDLERS.get(usize::try_from(signal).ok()?)?;
    // SAFETY: the actions that are installed here have been in force.
    unsafe {
        let mut shown: Action = core::mem::zeroed();
        set_action(signal, ptr::null(), &mut shown);
        let (before, old, after) = (installed(signal), real(), installed(signal));
        if old != SIG_ERR && after.sa_sigaction != before.sa_sigaction {
            if signal == SIGSEGV {
                real_action(signal, &before, ptr::null_mut());
            }
            set_action(signal, &after, ptr::null_mut());
        }
        Some(if old == before.sa_sigaction { shown.sa_sigaction } else { old })
    }
}
