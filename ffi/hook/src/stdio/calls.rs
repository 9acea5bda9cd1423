//! The functions of stdio that need more than its tables.

#![allow(unsafe_code)]

use core::ffi::{c_char, c_int, c_void};

use cokern_ffi::context::inside;
use cokern_ffi::{io, sys};

use super::{holding, tables};
use crate::glibc::stream::Stream;
use crate::handed_over::close_pipe;
use crate::interpose::{
    forward, interpose, is_hooked, never_unwinding, only_if, own_task, real, waiting_task,
};
use crate::locks::waiting::{self, HOLDER_CANNOT_RUN};
use crate::owned::{Hold, exit, stop};

/// `cookie_io_functions_t`.
#[derive(Clone, Copy)]
#[repr(C)]
struct CookieFunctions([*const c_void; 4]);

interpose! {
    fn flockfile, _IO_flockfile(stream: Stream) -> () = |real| {
        if !stream.try_lock() {
            match waiting_task() {
                Some(task) => holding::lock_for(task, stream, None),
                None => real(),
            }
        }
        stop_unless(holding::await_turn(stream), "flockfile");
        hold(stream);
        Some(())
    };
    fn ftrylockfile, _IO_ftrylockfile(stream: Stream) -> c_int = |_| {
        let mut result = if stream.try_lock() { 0 } else { libc::EBUSY };
        if result == 0 && holding::is_held_by_parked_task(stream) {
            real!(funlockfile(stream: Stream) -> ());
            result = libc::EBUSY;
        }
        if result == 0 {
            hold(stream);
        }
        Some(waiting::yield_if_busy(result))
    };
    fn funlockfile, _IO_funlockfile(stream: Stream) -> () = |_| {
        holding::release(own_task()?, Hold { stream, position: None });
        None
    };

    fn freopen(path: *const c_char, mode: *const c_char, stream: Stream) -> Stream = |_| closing(stream);
    fn freopen64(path: *const c_char, mode: *const c_char, stream: Stream) -> Stream = |_| closing(stream);

    // Their streams have tables of their own, which glibc does not export.
    fn popen, _IO_popen(command: *const c_char, mode: *const c_char) -> Stream = |real| taken_over(real());
    fn fopencookie(cookie: *mut c_void, mode: *const c_char, functions: CookieFunctions) -> Stream = |real| taken_over(real());
}

forward! {
    fn fclose, _IO_fclose(stream: Stream) -> c_int = |real| {
        never_unwinding(|| closing::<()>(stream));
        // With a duplicate open, it is our `close` that lingers, and not glibc's.
        let duplicate = || sys::lingers(stream.descriptor()).then(|| libc::fcntl(stream.descriptor(), libc::F_DUPFD_CLOEXEC, 0));
        let may_linger = sys::some_socket_lingers() && is_hooked() && !stream.is_null();
        let last = may_linger.then(|| inside(duplicate)).flatten().unwrap_or(-1);
        let result = real();
        if last >= 0 {
            close(last);
        }
        result
    };
    fn pclose(stream: Stream) -> c_int = |real| {
        // On a helper, the last write would raise its `SIGPIPE` for nobody.
        let has_lost_output = is_hooked() && __fpending(stream) > 0 && fflush(stream) != 0;
        let close = move || real!(pclose(stream: Stream) -> c_int);
        let closed = never_unwinding(|| closing(stream).or_else(|| close_pipe(close)));
        exit::divert_if_due();
        match closed.unwrap_or_else(real) {
            0 if has_lost_output => libc::EOF,
            status => status,
        }
    };
}

unsafe extern "C-unwind" {
    fn __fpending(stream: Stream) -> usize;
    fn fflush(stream: Stream) -> c_int;
    /// Our own.
    fn close(fd: c_int) -> c_int;
}

fn taken_over(stream: Stream) -> Option<Stream> {
    if !stream.is_null() {
        tables::take_over(stream);
    }
    Some(stream)
}

fn stop_unless(has_turn: bool, call: &str) {
    if !has_turn {
        stop(call, HOLDER_CANNOT_RUN);
    }
}

/// Records that the caller, if it is a task, has locked `stream`.
fn hold(stream: Stream) {
    // SAFETY: the task is not kept.
    let Some(task) = (unsafe { own_task() }) else { return };
    if !tables::take_over(stream) {
        stop("flockfile", "glibc's tables cannot be changed, so other tasks cannot be kept out");
    }
    holding::hold(task, Hold { stream, position: None });
}

/// Waits for the other tasks to finish with `stream`, and lets the calls that are parked on its
/// descriptor keep their file. Then passes through.
fn closing<T>(stream: Stream) -> Option<T> {
    only_if(!stream.is_null())?;
    // SAFETY: the task is not kept, and it has locked the stream once for each such hold.
    unsafe {
        // Those who wait for it could not finish, and nor could the helper of a `pclose`.
        while own_task().is_some_and(|task| holding::release(task, Hold { stream, position: None }))
        {
            real!(funlockfile(stream: Stream) -> ());
        }
    }
    stop_unless(holding::await_last_turn(stream), "fclose");
    io::closing(stream.descriptor()..=stream.descriptor());
    None
}
