//! Connecting, reconfiguring and closing.
//!
//! Calls that create or duplicate a descriptor without waiting need no hook, since nothing is
//! recorded about a descriptor until a call waits on it.

#![allow(unsafe_code)]

use core::ffi::{c_int, c_uint, c_void};

use cokern_ffi::context::inside;
use cokern_ffi::io;
use cokern_ffi::status::Errno;
use cokern_ffi::sys::{self, checked};
use libc::{sockaddr, socklen_t};

use crate::closes::{close_between, close_from, close_one, replace};
use crate::handed_over::{Owner, lock_file};
use crate::interpose::{errno, interpose, on_descriptor, only_if, or_errno, real, set_errno};

interpose! {
    fn accept(fd: c_int, address: *mut sockaddr, size: *mut socklen_t) -> c_int = |_| accept_with(fd, address, size, 0);
    fn accept4(fd: c_int, address: *mut sockaddr, size: *mut socklen_t, flags: c_int) -> c_int = |_| accept_with(fd, address, size, flags);
    fn connect, __connect(fd: c_int, address: *const sockaddr, size: socklen_t) -> c_int =
        |_| on_descriptor("connect", fd, |call| io::connect(call, address, size).map(|()| 0));
    fn listen(fd: c_int, backlog: c_int) -> c_int = |_| {
        sys::note_listen(fd);
        None
    };
    fn setsockopt(fd: c_int, level: c_int, name: c_int, value: *const c_void, size: socklen_t) -> c_int, time64 __setsockopt64 = |real| {
        let result = real();
        note_option(result == 0, level, name, value, size);
        Some(result)
    };
    // These are variadic. On every supported target their one extra word is passed like an ordinary
    // argument.
    fn fcntl, __fcntl(fd: c_int, command: c_int, word: usize) -> c_int =
        |_| control(fd, command, |fd, command| real!(fcntl(fd: c_int, command: c_int, word: usize) -> c_int));
    fn fcntl64(fd: c_int, command: c_int, word: usize) -> c_int, time64 __fcntl_time64 =
        |_| control(fd, command, |fd, command| real!(fcntl64(fd: c_int, command: c_int, word: usize) -> c_int));
    fn ioctl(fd: c_int, request: libc::Ioctl, word: usize) -> c_int, time64 __ioctl_time64 = |real| changing(request == libc::FIONBIO, real);

    fn epoll_ctl(set: c_int, operation: c_int, fd: c_int, event: *mut libc::epoll_event) -> c_int = |real| add_to_set(operation, real);

    fn close, __close(fd: c_int) -> c_int = |real| close_one(fd, real);
    fn dup2, __dup2(old: c_int, new: c_int) -> c_int = |real| replace(old, new, real);
    fn dup3(old: c_int, new: c_int, flags: c_int) -> c_int = |real| replace(old, new, real);
    fn closefrom(first: c_int) -> () = |_| close_from(first.max(0));
    fn close_range(first: c_uint, last: c_uint, flags: c_int) -> c_int = |_| close_between(first, last, flags);
}

unsafe fn accept_with(
    fd: c_int,
    address: *mut sockaddr,
    size: *mut socklen_t,
    flags: c_int,
) -> Option<c_int> {
    io::note_accept();
    on_descriptor("accept", fd, |call| {
        // SAFETY: the contract of `accept4`.
        unsafe { io::accept(call, address, size, flags) }.map(|new| new as usize)
    })
}

/// # Safety
/// If the option was `set`, `value` is null or has `size` bytes.
pub(crate) unsafe fn note_option(
    set: bool,
    level: c_int,
    name: c_int,
    value: *const c_void,
    size: socklen_t,
) {
    if set && level == libc::SOL_SOCKET && !value.is_null() {
        // SAFETY: as the caller promises.
        sys::note_option(name, unsafe { core::slice::from_raw_parts(value.cast(), size as usize) });
    }
}

/// # Safety
/// `real` is safe on any thread.
unsafe fn control(
    fd: c_int,
    command: c_int,
    real: impl Fn(c_int, c_int) -> c_int,
) -> Option<c_int> {
    // 7, 14 and 38 are `F_SETLKW`, `F_SETLKW64` and `F_OFD_SETLKW`. Each is one more than the
    // command that tries without waiting.
    let lock = |fd, waits: bool| real(fd, command - c_int::from(!waits));
    match command {
        // SAFETY: as the caller promises.
        7 | 14 | 38 => unsafe {
            lock_file(fd, if command == 38 { Owner::File } else { Owner::Process }, lock)
        },
        // These are how programs find out which descriptors are open, and keep them across an `exec`.
        libc::F_GETFD | libc::F_SETFD => {
            io::is_hidden(fd).then(|| or_errno(Err(Errno(libc::EBADF))))
        }
        _ => changing(command == libc::F_SETFL, || real(fd, command)),
    }
}

/// Adding to an epoll set can fail just because a task waits on it, which nests it in the kernel's.
pub(crate) fn add_to_set(operation: c_int, real: impl Fn() -> c_int) -> Option<c_int> {
    only_if(operation == libc::EPOLL_CTL_ADD)?;
    let saved = errno();
    let mut added = checked(real());
    if matches!(added, Err(Errno(libc::EINVAL | libc::ELOOP))) {
        inside(|| {
            sys::retry_without_nesting(|| {
                added = checked(real());
                added.is_ok()
            });
        });
        set_errno(saved);
    }
    Some(or_errno(added))
}

/// If the call `sets_flags`, makes it and then records the change. Otherwise passes through.
pub(crate) fn changing<T>(sets_flags: bool, real: impl FnOnce() -> T) -> Option<T> {
    let result = sets_flags.then(real)?;
    sys::note_change();
    Some(result)
}
