//! Signal handlers, which are wrapped for two reasons. A signal must interrupt a parked call, as it
//! would a thread's blocked one. And calls made by a handler must not park, since it may have
//! interrupted the task anywhere.

#![allow(unsafe_code)]

use core::ffi::{c_int, c_void};
use core::ptr;
use core::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use cokern_ffi::context::{Task, inside};
use cokern_ffi::io;
use libc::{sigaction as Action, sighandler_t};

use crate::interpose::{interpose, own_task, real, stack_position};

/// The program's handler for each signal. All are called with three arguments, which is harmless
/// for those that take one.
static HANDLERS: [AtomicUsize; 65] = [const { AtomicUsize::new(0) }; 65];

type Handler = unsafe extern "C-unwind" fn(c_int, *mut c_void, *mut c_void);

/// Signals that are meant for the code that is running, so they interrupt no parked call.
const CAUSED_BY_RUNNING_CODE: [c_int; 10] = [
    libc::SIGBUS,
    libc::SIGFPE,
    libc::SIGILL,
    libc::SIGPIPE,
    libc::SIGPROF,
    libc::SIGSEGV,
    libc::SIGSYS,
    libc::SIGTRAP,
    libc::SIGVTALRM,
    libc::SIGXFSZ,
];

interpose! {
    fn sigaction, __sigaction(signal: c_int, new: *const Action, old: *mut Action) -> c_int = |_| set_action(signal, new, old);
    fn signal, bsd_signal, ssignal(signal: c_int, handler: sighandler_t) -> sighandler_t = |real| set_handler(signal, real);
    fn sysv_signal, __sysv_signal(signal: c_int, handler: sighandler_t) -> sighandler_t = |real| set_handler(signal, real);
    fn sigset(signal: c_int, handler: sighandler_t) -> sighandler_t = |real| set_handler(signal, real);
    fn raise, gsignal(signal: c_int) -> c_int = |_| own_task().map(|_| io::without_interrupting(|| real!(raise(signal: c_int) -> c_int)));

    fn longjmp, _longjmp, siglongjmp(place: *mut c_void, value: c_int) -> () = |_| leave_handler();
    fn __longjmp_chk(place: *mut c_void, value: c_int) -> () = |_| leave_handler();
}

/// Assumes that a `longjmp` leaves the running signal handler, if there is one, and passes through.
fn leave_handler() -> Option<()> {
    // SAFETY: the task is not kept, and the jump ends the handler.
    unsafe { Task::current()?.handler_frame().set(0) };
    None
}

fn wrapper() -> sighandler_t {
    deliver as Handler as sighandler_t
}

unsafe fn real_action(signal: c_int, new: *const Action, old: *mut Action) -> c_int {
    // SAFETY: the contract of `sigaction`.
    unsafe { real!(sigaction(signal: c_int, new: *const Action, old: *mut Action) -> c_int) }
}

fn current_action(signal: c_int) -> Action {
    // SAFETY: its fields are pointers and numbers, and the call only fills them.
    unsafe {
        let mut action = core::mem::zeroed();
        real_action(signal, ptr::null(), &mut action);
        action
    }
}

fn is_function(handler: sighandler_t) -> bool {
    ![libc::SIG_DFL, libc::SIG_IGN, wrapper()].contains(&handler)
}

unsafe fn set_action(signal: c_int, new: *const Action, old: *mut Action) -> Option<c_int> {
    let slot = HANDLERS.get(usize::try_from(signal).ok()?)?;
    // SAFETY: the contract of `sigaction`.
    unsafe {
        let (before, mut new) = (slot.load(SeqCst), new.as_ref().copied());
        if let Some(new) = new.as_mut().filter(|new| is_function(new.sa_sigaction)) {
            slot.store(core::mem::replace(&mut new.sa_sigaction, wrapper()), SeqCst);
        }
        let result = real_action(signal, new.as_ref().map_or(ptr::null(), ptr::from_ref), old);
        if let Some(old) = old.as_mut().filter(|old| result == 0 && old.sa_sigaction == wrapper()) {
            old.sa_sigaction = before;
        }
        Some(result)
    }
}

/// For `signal` and its kin, each of which implies different flags: lets the real call install the
/// handler, and then wraps it.
fn set_handler(signal: c_int, real: impl FnOnce() -> sighandler_t) -> Option<sighandler_t> {
    let before = HANDLERS.get(usize::try_from(signal).ok()?)?.load(SeqCst);
    let old = real();
    if let Some(action) = (old != libc::SIG_ERR)
        .then(|| current_action(signal))
        .filter(|action| is_function(action.sa_sigaction))
    {
        // SAFETY: the action is the one in force.
        unsafe { set_action(signal, &action, ptr::null_mut()) };
    }
    Some(if old == wrapper() { before } else { old })
}

/// The wrapper that is installed in place of each handler. That may leave by `siglongjmp`, so
/// nothing here has a destructor.
unsafe extern "C-unwind" fn deliver(signal: c_int, information: *mut c_void, context: *mut c_void) {
    if !CAUSED_BY_RUNNING_CODE.contains(&signal) && io::can_interrupt() {
        inside(|| io::interrupt(signal, current_action(signal).sa_flags & libc::SA_RESTART != 0));
    }
    // SAFETY: the task is used only in this call, and the mark is put back after the handler.
    let marked = unsafe { Task::current().map(|task| task.handler_frame()) }
        .map(|mark| (mark, mark.replace(stack_position())));
    // SAFETY: the slot was filled with a handler before this function was installed for it.
    unsafe {
        core::mem::transmute::<usize, Handler>(HANDLERS[signal as usize].load(SeqCst))(
            signal,
            information,
            context,
        )
    };
    if let Some((mark, outer)) = marked {
        mark.set(outer);
    }
}
