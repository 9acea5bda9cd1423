//! Calls on descriptors that park with no hook.

#![allow(unsafe_code)]

use core::ffi::{c_int, c_void};
use core::ptr;

use cokern::poller::Source;
use libc::{sockaddr, socklen_t};

use crate::context::{Task, inside, with_task};
use crate::io::{self, Call, Direction};
use crate::status::{Errno, Result, required, status};
use crate::sys::{self, Semantics};

fn call<T>(name: &'static str, fd: c_int, f: impl FnOnce(&Call<'_>) -> Result<T>) -> Result<T> {
    with_task(|task| Call::run(task, name, Semantics::Api, fd, f))
}

fn bytes(start: *const c_void, length: usize) -> Result<libc::iovec> {
    required((length == 0 || !start.is_null()).then(|| sys::buffer(start, length)))
}

/// As `read`, on any descriptor. `count` is 0 at the end of the stream.
///
/// This and the calls that follow park whatever the descriptor's flags, and ignore signals. A
/// socket's own timeout gives `-EAGAIN`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cokern_read(
    fd: c_int,
    buffer: *mut c_void,
    length: usize,
    count: Option<&mut usize>,
) -> c_int {
    status(|| {
        let (place, buffers) = (required(count)?, bytes(buffer, length)?);
        // SAFETY: the header's contract.
        *place = call("read", fd, |call| unsafe { io::stream(call, Direction::In, &buffers, 1) })?;
        Ok(())
    })
}

/// As a blocking `write`, on any descriptor. `count` is less than `length` only if an error cut it
/// short, which the next call returns. A socket raises no `SIGPIPE`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cokern_write(
    fd: c_int,
    buffer: *const c_void,
    length: usize,
    count: Option<&mut usize>,
) -> c_int {
    status(|| {
        let (place, buffers) = (required(count)?, bytes(buffer, length)?);
        // SAFETY: the header's contract.
        *place =
            call("write", fd, |call| unsafe { io::stream(call, Direction::Out, &buffers, 1) })?;
        Ok(())
    })
}

/// As `recvmsg`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cokern_recvmsg(
    fd: c_int,
    message: *mut libc::msghdr,
    flags: c_int,
    count: Option<&mut usize>,
) -> c_int {
    status(|| {
        let (place, message) = (required(count)?, required(ptr::NonNull::new(message))?);
        // SAFETY: the header's contract.
        *place = call("recvmsg", fd, |call| unsafe { io::receive(call, message.as_ptr(), flags) })?;
        Ok(())
    })
}

/// As `sendmsg`, with `MSG_NOSIGNAL`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cokern_sendmsg(
    fd: c_int,
    message: Option<&libc::msghdr>,
    flags: c_int,
    count: Option<&mut usize>,
) -> c_int {
    status(|| {
        let (place, message) = (required(count)?, required(message)?);
        // SAFETY: the header's contract.
        *place = call("sendmsg", fd, |call| unsafe { io::send(call, message, flags) })?;
        Ok(())
    })
}

/// As `accept4`, with `SOCK_CLOEXEC`. The new descriptor goes to `accepted`. Make a listener
/// non-blocking if another program accepts on it too.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cokern_accept(
    fd: c_int,
    address: *mut sockaddr,
    length: *mut socklen_t,
    accepted: Option<&mut c_int>,
) -> c_int {
    status(|| {
        let place = required(accepted)?;
        // SAFETY: the header's contract.
        let accept =
            |call: &Call<'_>| unsafe { io::accept(call, address, length, libc::SOCK_CLOEXEC) };
        *place = call("accept", fd, accept)?;
        Ok(())
    })
}

/// As `connect`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cokern_connect(
    fd: c_int,
    address: *const sockaddr,
    length: socklen_t,
) -> c_int {
    status(|| {
        required((!address.is_null()).then_some(()))?;
        // SAFETY: the header's contract.
        call("connect", fd, |call| unsafe { io::connect(call, address, length) })
    })
}

/// As `close`. The calls above that are parked on `fd` fail with `-EBADF`. Called by a task,
/// it also ends each `cokern_wait` for `fd` on that kernel.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cokern_close(fd: c_int) -> c_int {
    status(|| {
        if io::is_private(fd) {
            return Err(Errno(libc::EBADF));
        }
        // SAFETY: the task is used only in this call.
        let task = unsafe { Task::current() };
        inside(|| {
            io::closing(fd..=fd);
            if let Some(task) = task {
                task.cx.wake_source(Source(fd as u64));
            }
            // SAFETY: the header's contract.
            sys::checked(unsafe { libc::close(fd) }).map(drop)
        })
    })
}
