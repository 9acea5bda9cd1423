//! Running a handler, and leaving it by a jump.

#![allow(unsafe_code)]

use core::ffi::{c_int, c_void};
use core::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use cokern::stack::bounds_holding;
use cokern_ffi::context::{Frame, inside};
use cokern_ffi::io;
use libc::sigaction as Action;

use crate::glibc::jump::{self, Buffer};
use crate::interpose::{forward, real};
use crate::owned::handlers::{INNERMOST, Running};
use crate::owned::{Owned, mask, residents, stack_position, stop};

/// All handlers are called with three arguments, which is harmless for those that take one.
pub(super) type Handler = unsafe extern "C-unwind" fn(c_int, *mut c_void, *mut c_void);

/// The program's handler for each signal.
pub(super) static HANDLERS: [AtomicUsize; 65] = [const { AtomicUsize::new(0) }; 65];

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

forward! {
    fn raise, gsignal(signal: c_int) -> c_int = |real| {
        Owned::current().inspect(|task| task.note_raised(signal));
        real()
    };
    fn longjmp, _longjmp, siglongjmp(buffer: Buffer, value: c_int) -> () = |real| {
        before_jump(buffer, value);
        real()
    };
    fn __longjmp_chk(buffer: Buffer, value: c_int) -> () = |real| {
        before_jump(buffer, value);
        real()
    };
}

/// The action that Linux has for `signal`.
pub(super) fn installed(signal: c_int) -> Action {
    // SAFETY: its fields are pointers and numbers, and the call only fills them.
    unsafe {
        let mut action = core::mem::zeroed();
        let (new, old) = (core::ptr::null(), &raw mut action);
        real!(sigaction(signal: c_int, new: *const Action, old: *mut Action) -> c_int);
        action
    }
}

/// Is installed in place of each handler. That may leave by a jump, so nothing here has a destructor.
pub(super) unsafe extern "C-unwind" fn deliver(
    signal: c_int,
    information: *mut c_void,
    context: *mut c_void,
) {
    // SAFETY: the slot was filled with a handler before this function was installed for it.
    let handler =
        unsafe { core::mem::transmute::<usize, Handler>(HANDLERS[signal as usize].load(SeqCst)) };
    if residents::count() == 0 {
        // SAFETY: the arguments are Linux's.
        return unsafe { handler(signal, information, context) };
    }
    // SAFETY: the task is used only in this call.
    let task = unsafe { Owned::current() };
    let is_own = task.is_some_and(|task| task.raised.get() >> (signal - 1) & 1 == 1);
    if !is_own && !CAUSED_BY_RUNNING_CODE.contains(&signal) {
        inside(|| io::interrupt(signal, installed(signal).sa_flags & libc::SA_RESTART != 0));
    }
    // It may change the mask that it returns to, or never return.
    mask::mark_stale();
    let (position, outer) = (stack_position(), INNERMOST.get());
    let marked = task.map(|task| (task, task.handler_position.replace(position)));
    jump::catch(|end| {
        INNERMOST.set(Some(Running { signal, position, end }));
        // SAFETY: as above.
        unsafe { handler(signal, information, context) };
    });
    INNERMOST.set(outer);
    if let Some((task, outer)) = marked {
        task.handler_position.set(outer);
    }
}

/// Returns if the jump can be made as it is.
///
/// A jump to a task that is in a hooked call is left for that task to make, once the call has been
/// wound up. The handler ends at once.
///
/// # Safety
/// The contract of `longjmp`.
#[inline]
unsafe fn before_jump(buffer: Buffer, value: c_int) {
    mask::mark_stale();
    // SAFETY: as the caller promises.
    unsafe { Owned::current().inspect(|task| task.leave_streams_for(buffer)) };
    let here = stack_position();
    let Some(handler) = Running::caller() else { return };
    // SAFETY: as the caller promises.
    let target = unsafe { jump::stack_pointer(buffer) };
    if (here..handler.position).contains(&target) {
        return;
    }
    let stack_of = |address| bounds_holding(address).map(|bounds| bounds.stack);
    let stack = stack_of(target);
    let is_target = |task: &Owned<'_>| {
        stack.as_ref().is_some_and(|stack| stack.contains(&task.call_position.get()))
    };
    // SAFETY: neither is kept, and the handler's wrapper is still running.
    unsafe {
        let has_tasks = residents::count() > 0;
        if let Some(task) = has_tasks.then(|| residents::find(is_target)).flatten() {
            task.divert_to_jump(buffer, value);
            jump::jump(handler.end, 1);
        }
        let is_safe = match Frame::current() {
            // The program may also have stacks of its own.
            Some(frame) if stack.is_some() => stack == stack_of(core::ptr::from_ref(frame).addr()),
            Some(_) => stack_of(handler.position).is_none(),
            None => !mask::is_driving() && stack == stack_of(handler.position),
        };
        if has_tasks && !is_safe {
            stop(
                "longjmp",
                "a signal handler cannot jump out of cokern, or to a task that waits in one of its calls",
            );
        }
        INNERMOST.set(None);
        io::resume_interrupting();
        Owned::current().inspect(|task| task.handler_position.set(0));
    }
}
