//! POSIX message queues and asynchronous I/O, and System V's queues and semaphores.

#![allow(unsafe_code)]

use core::ffi::{c_int, c_long, c_uint, c_void};
use core::time::Duration;

use cokern_ffi::io::Call;
use cokern_ffi::sys::checked;
use libc::{EAGAIN, ETIMEDOUT, IPC_NOWAIT, mqd_t, sembuf};

use super::attempt::{Blocking, unless};
use crate::interpose::{hooked, interpose, only_if, or_errno};
use crate::time::{self, Time, Timespec};

type Bytes = *mut c_void;

interpose! {
    fn mq_send(queue: mqd_t, start: Bytes, length: usize, priority: c_uint) -> c_int =
        |_| send(queue, start, length, priority, |queue| mq_send(queue, start, length, priority));
    fn mq_timedsend(queue: mqd_t, start: Bytes, length: usize, priority: c_uint, time: *const Timespec) -> c_int, time64 __mq_timedsend_time64 = |real| {
        time::timeout(time)?;
        send(queue, start, length, priority, |_| real())
    };
    fn mq_receive(queue: mqd_t, start: Bytes, length: usize, priority: *mut c_uint) -> isize =
        |_| receive(queue, start, length, priority, |queue| mq_receive(queue, start, length, priority));
    fn mq_timedreceive(queue: mqd_t, start: Bytes, length: usize, priority: *mut c_uint, time: *const Timespec) -> isize, time64 __mq_timedreceive_time64 = |real| {
        time::timeout(time)?;
        receive(queue, start, length, priority, |_| real())
    };

    fn aio_suspend, aio_suspend64(list: Bytes, count: c_int, timeout: *const Timespec) -> c_int, time64 __aio_suspend_time64 = |real| {
        let wait = |call: &Call<'_>| {
            call.set_restarts(timeout.is_null());
            call.offload_call(|| checked(real()))
        };
        hooked("aio_suspend", wait).map(or_errno)
    };

    fn msgsnd(queue: c_int, start: Bytes, length: usize, flags: c_int) -> c_int = |real| {
        only_if(flags & IPC_NOWAIT == 0)?;
        system_v("msgsnd").run(|_| unless(EAGAIN, checked(msgsnd(queue, start, length, flags | IPC_NOWAIT))), |_| checked(real()))
    };
    fn msgrcv(queue: c_int, start: Bytes, length: usize, kind: c_long, flags: c_int) -> isize = |real| {
        only_if(flags & (IPC_NOWAIT | libc::MSG_COPY) == 0)?;
        system_v("msgrcv").run(|_| unless(libc::ENOMSG, checked(msgrcv(queue, start, length, kind, flags | IPC_NOWAIT))), |_| checked(real()))
    };
    fn semop(set: c_int, list: *mut sembuf, count: usize) -> c_int = |real| operate(set, list, count, real);
    fn semtimedop(set: c_int, list: *mut sembuf, count: usize, timeout: *const Timespec) -> c_int, time64 __semtimedop64 = |real| {
        time::timeout(timeout)?;
        operate(set, list, count, real)
    };
}

/// These calls never restart.
fn system_v(name: &'static str) -> Blocking {
    Blocking { restarts: false, ..Blocking::new(name) }
}

fn no_time() -> Timespec {
    Timespec::new(Duration::ZERO)
}

unsafe fn send(
    queue: mqd_t,
    start: Bytes,
    length: usize,
    priority: c_uint,
    real: impl Fn(mqd_t) -> c_int,
) -> Option<c_int> {
    // SAFETY: the contract of `mq_send`, which is safe on any thread.
    unsafe {
        let attempt = |queue| {
            unless(ETIMEDOUT, checked(mq_timedsend(queue, start, length, priority, &no_time())))
        };
        Blocking { fd: queue, ..Blocking::new("mq_send") }
            .run(attempt, |queue| checked(real(queue)))
    }
}

unsafe fn receive(
    queue: mqd_t,
    start: Bytes,
    length: usize,
    priority: *mut c_uint,
    real: impl Fn(mqd_t) -> isize,
) -> Option<isize> {
    // SAFETY: the contract of `mq_receive`, which is safe on any thread.
    unsafe {
        let attempt = |queue| {
            unless(ETIMEDOUT, checked(mq_timedreceive(queue, start, length, priority, &no_time())))
        };
        Blocking { fd: queue, ..Blocking::new("mq_receive") }
            .run(attempt, |queue| checked(real(queue)))
    }
}

unsafe fn operate(
    set: c_int,
    list: *mut sembuf,
    count: usize,
    real: impl Fn() -> c_int,
) -> Option<c_int> {
    // SAFETY: the contract of `semop`. The threads of a process share its list of what to undo.
    unsafe {
        let attempt = |_| unless(EAGAIN, checked(semtimedop(set, list, count, &no_time())));
        system_v("semop").run(attempt, |_| checked(real()))
    }
}
