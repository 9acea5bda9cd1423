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
use crate::locks::waiting::{self, Lock};
use crate::owned::{Owned, stop};

/// `cookie_io_functions_t`.
#[derive(Clone, Copy)]
#[repr(C)]
struct CookieFunctions([*const c_void; 4]);

interpose! {
    fn flockfile, _IO_flockfile(stream: Stream) -> () = |real| {
        await_turn_or_stop("flockfile", stream);
        let task = own_task()?;
        let mut attempt = || try_lock(task, stream);
        // Another thread has it, whose `printf` releases it where no hook sees that.
        let lock = Lock { is_polled: true, ..Lock::new("flockfile", stream.as_file().addr()) };
        if attempt() != 0 && waiting_task().map(|task| lock.acquire(task, &mut attempt)).is_none() {
            real();
            hold(task, stream);
        }
        Some(())
    };
    fn ftrylockfile, _IO_ftrylockfile(stream: Stream) -> c_int = |_| Some(waiting::yield_if_busy(match own_task() {
        Some(task) => try_lock(task, stream),
        None => holding::is_held_by_parked_task(stream).then_some(libc::EBUSY)?,
    }));
    fn funlockfile, _IO_funlockfile(stream: Stream) -> () = |_| {
        holding::release(own_task()?, stream);
        None
    };

    fn pclose(stream: Stream) -> c_int = |real| closing(stream).or_else(|| close_pipe(real));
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
}

// Our own, by its exported name.
unsafe extern "C-unwind" {
    fn close(fd: c_int) -> c_int;
}

fn taken_over(stream: Stream) -> Option<Stream> {
    if !stream.is_null() {
        tables::take_over(stream);
    }
    Some(stream)
}

fn await_turn_or_stop(call: &str, stream: Stream) {
    if !holding::await_turn(stream) {
        stop(call, "a parked task holds the stream, and cannot run now");
    }
}

fn hold(task: &Owned<'_>, stream: Stream) {
    if !tables::take_over(stream) {
        stop("flockfile", "glibc's tables cannot be changed, so other tasks cannot be kept out");
    }
    holding::hold(task, stream);
}

fn try_lock(task: &Owned<'_>, stream: Stream) -> c_int {
    // SAFETY: see `Stream`.
    let real = || unsafe { real!(ftrylockfile(stream: Stream) -> c_int) };
    if holding::is_held_by_parked_task(stream) || real() != 0 {
        return libc::EBUSY;
    }
    hold(task, stream);
    0
}

/// Waits for the other tasks to finish with `stream`, and lets the calls that are parked on its
/// descriptor keep their file. Then passes through.
fn closing<T>(stream: Stream) -> Option<T> {
    only_if(!stream.is_null())?;
    await_turn_or_stop("fclose", stream);
    // SAFETY: the task is not kept. A `longjmp` out of stdio may have left it as a holder.
    if let Some(task) = unsafe { own_task() } {
        task.streams.borrow_mut().retain(|&held| held != stream);
    }
    io::closing(stream.descriptor()..=stream.descriptor());
    None
}
