//! Waiting for child processes.

#![allow(unsafe_code)]

use core::ffi::{c_char, c_int};
use core::mem::zeroed;
use core::sync::atomic::{AtomicBool, Ordering::SeqCst};

use cokern_ffi::io::Call;
use cokern_ffi::status::Errno;
use cokern_ffi::sys::checked;
use libc::{WNOHANG, pid_t, rusage};

use super::attempt::Blocking;
use crate::interpose::{hooked, hooked_task, interpose, only_if, or_errno, run_call};
use crate::owned::mask;

interpose! {
    fn wait, __wait(status: *mut c_int) -> pid_t = |_| reap(0, |options| waitpid(-1, status, options));
    fn waitpid, __waitpid(child: pid_t, status: *mut c_int, options: c_int) -> pid_t =
        |_| reap(options, |options| waitpid(child, status, options));
    fn wait3(status: *mut c_int, options: c_int, usage: *mut rusage) -> pid_t =
        |_| reap(options, |options| wait3(status, options, usage));
    fn wait4(child: pid_t, status: *mut c_int, options: c_int, usage: *mut rusage) -> pid_t =
        |_| reap(options, |options| wait4(child, status, options, usage));
    fn waitid(kind: libc::idtype_t, id: libc::id_t, details: *mut libc::siginfo_t, options: c_int) -> c_int = |_| {
        let mut spare = zeroed();
        let details = if details.is_null() { &raw mut spare } else { details };
        let ended = reap(options, |options| if waitid(kind, id, details, options) == 0 { (*details).si_pid() } else { -1 });
        ended.map(|child| child.min(0))
    };

    fn system(command: *const c_char) -> c_int = |real| run_shell(real);
}

// For a 64-bit `time_t`. Their `rusage` has another layout, but we only pass the pointer on.
#[cfg(target_pointer_width = "32")]
interpose! {
    fn __wait3_time64(status: *mut c_int, options: c_int, usage: *mut rusage) -> pid_t =
        |_| reap(options, |options| __wait3_time64(status, options, usage));
    fn __wait4_time64(child: pid_t, status: *mut c_int, options: c_int, usage: *mut rusage) -> pid_t =
        |_| reap(options, |options| __wait4_time64(child, status, options, usage));
}

fn reap(options: c_int, wait: impl Fn(c_int) -> pid_t) -> Option<pid_t> {
    // A helper has no children of its own.
    only_if(options & (WNOHANG | libc::__WNOTHREAD) == 0)?;
    let attempt = |_| checked(wait(options | WNOHANG)).map(|child| (child != 0).then_some(child));
    // SAFETY: any thread may wait for a child.
    unsafe { Blocking::new("wait").run(attempt, |_| checked(wait(options))) }
}

/// `system` ignores `EINTR`. So to end it we kill its shell, as glibc does for a cancelled thread.
fn run_shell(real: impl FnOnce() -> c_int) -> Option<c_int> {
    // SAFETY: the task is used only in this call.
    let own_mask = mask::of_caller(Some(unsafe { hooked_task() }?));
    let is_killed = AtomicBool::new(false);
    let run = || {
        // The shell inherits it.
        let helpers_mask = mask::exchange(Some(own_mask));
        let status = checked(real());
        mask::exchange(Some(helpers_mask));
        if is_killed.load(SeqCst) { Err(Errno(libc::EINTR)) } else { status }
    };
    let kill = |helper| {
        let children = std::fs::read_to_string(format!("/proc/self/task/{helper}/children"));
        for child in children.unwrap_or_default().split_whitespace().flat_map(str::parse) {
            is_killed.store(true, SeqCst);
            // SAFETY: takes no pointer.
            unsafe { libc::kill(child, libc::SIGKILL) };
        }
    };
    let status = hooked("system", |call| {
        // As the real call does, so that a handler does not take the shell's status.
        call.set_mask(1 << (libc::SIGCHLD - 1));
        // SAFETY: it is safe on any thread.
        unsafe { call.offload_ending(run, kill) }
    });
    status.map(or_errno)
}

/// `pclose`, which waits for the stream's process and ignores `EINTR`. A task that gives up leaves
/// that to the helper.
///
/// # Safety
/// `real` is safe on any thread, and points to nothing but the stream.
pub(crate) unsafe fn close_pipe(real: impl FnOnce() -> c_int + 'static) -> Option<c_int> {
    // SAFETY: as the caller promises, and the task is used only in this call.
    unsafe {
        let close = |call: &Call<'_>| call.offload_detachable(|| checked(real()))?;
        Some(or_errno(run_call(hooked_task()?, "pclose", -1, false, close)))
    }
}
