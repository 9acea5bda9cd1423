//! The handler for Unix systems other than Linux. It reports overflows, and passes every other
//! fault on to the action that was there before.

#![allow(unsafe_code)]

use core::ffi::{c_int, c_void};
use core::{mem, ptr};

use spin::Once;

use crate::stack::mapped::overflow;

/// Apple's systems report a fault in a guard as `SIGBUS`.
const SIGNALS: [c_int; 2] = [libc::SIGSEGV, libc::SIGBUS];

static EARLIER_ACTIONS: Once<[libc::sigaction; SIGNALS.len()]> = Once::new();

type Handler = unsafe extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

pub(in crate::stack::mapped) fn prepare_process() {
    static INSTALLED: Once = Once::new();
    // SAFETY: all zeroes is a valid `sigaction`, the pointers are to locals, and the handler takes the
    // three arguments of `SA_SIGINFO`.
    INSTALLED.call_once(|| unsafe {
        let read = |signal| {
            let mut action = mem::zeroed();
            libc::sigaction(signal, ptr::null(), &mut action);
            action
        };
        // Stored first, since another thread may fault as soon as the handler is in place.
        let earlier = EARLIER_ACTIONS.call_once(|| SIGNALS.map(read));
        for (signal, mut action) in SIGNALS.into_iter().zip(*earlier) {
            // With its mask and these flags, the earlier handler runs as it asked to.
            action.sa_flags &= libc::SA_RESTART | libc::SA_NODEFER;
            action.sa_flags |= libc::SA_SIGINFO | libc::SA_ONSTACK;
            action.sa_sigaction = handle as Handler as usize;
            libc::sigaction(signal, &action, ptr::null_mut());
        }
    });
}

unsafe extern "C" fn handle(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    let Some(actions) = EARLIER_ACTIONS.get() else { return };
    let earlier = &actions[usize::from(signal == SIGNALS[1])];
    // SAFETY: these are the arguments of a signal, or null if a later handler has none to pass on. The
    // extra arguments are harmless to a handler that takes one.
    unsafe {
        if let Some(info) = info.as_ref() {
            overflow::abort_if_in_guard(info.si_addr().addr());
        }
        if [libc::SIG_DFL, libc::SIG_IGN].contains(&earlier.sa_sigaction) {
            // A fault would repeat by itself, but a signal that was sent would not, and `si_code` does
            // not tell them apart on every system.
            libc::sigaction(signal, earlier, ptr::null_mut());
            libc::raise(signal);
            return;
        }
        if earlier.sa_flags & libc::SA_RESETHAND != 0 {
            libc::signal(signal, libc::SIG_DFL);
        }
        mem::transmute::<usize, Handler>(earlier.sa_sigaction)(signal, info, context);
    }
}

/// Always `None`, which means that the real `sigaction` is the one to call. This lets the libc hook
/// build with `--cfg cokern_generic_unix`.
///
/// # Safety
/// As for `sigaction`.
#[cfg(target_os = "linux")]
#[doc(hidden)]
pub unsafe fn exchange_fault_action(_: Option<&libc::sigaction>) -> Option<libc::sigaction> {
    None
}
