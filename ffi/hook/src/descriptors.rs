//! Connecting, reconfiguring and closing.
//!
//! What creates or duplicates a descriptor needs no hook, since nothing is recorded of one.

use core::ffi::{c_int, c_uint, c_void};
use core::ops::RangeInclusive;

use cokern_ffi::context::inside;
use cokern_ffi::io::{self, checked};
use libc::{sockaddr, socklen_t};

use crate::interpose::{hooked, interpose, on_descriptor, only_if, or_errno, own_task};

interpose! {
    fn accept(fd: c_int, address: *mut sockaddr, size: *mut socklen_t) -> c_int = |_| accept_with(fd, address, size, 0);
    fn accept4(fd: c_int, address: *mut sockaddr, size: *mut socklen_t, flags: c_int) -> c_int = |_| accept_with(fd, address, size, flags);
    fn connect, __connect(fd: c_int, address: *const sockaddr, size: socklen_t) -> c_int =
        |_| on_descriptor("connect", fd, |call| io::connect(call, address, size).map(|()| 0));
    fn listen(fd: c_int, backlog: c_int) -> c_int = |_| {
        io::note_listen();
        None
    };
    fn setsockopt(fd: c_int, level: c_int, name: c_int, value: *const c_void, size: socklen_t) -> c_int, time64 __setsockopt64 = |real| {
        let result = real();
        if result == 0 && level == libc::SOL_SOCKET {
            io::note_option(name, core::slice::from_raw_parts(value.cast(), if value.is_null() { 0 } else { size as usize }));
        }
        Some(result)
    };
    // These are variadic, which on every supported target passes one word as a plain call does.
    fn fcntl, __fcntl(fd: c_int, command: c_int, word: usize) -> c_int = |real| changing(command == libc::F_SETFL, real);
    fn fcntl64(fd: c_int, command: c_int, word: usize) -> c_int, time64 __fcntl_time64 = |real| changing(command == libc::F_SETFL, real);
    fn ioctl(fd: c_int, request: libc::Ioctl, word: usize) -> c_int, time64 __ioctl_time64 = |real| changing(request == libc::FIONBIO, real);

    fn close, __close(fd: c_int) -> c_int = |_| closing(fd..=fd).or_else(|| close_lingering(fd));
    fn dup2, __dup2(old: c_int, new: c_int) -> c_int = |_| only_if(old != new).and_then(|()| closing(new..=new));
    fn dup3(old: c_int, new: c_int, flags: c_int) -> c_int = |_| only_if(old != new).and_then(|()| closing(new..=new));
    fn closefrom(first: c_int) -> () = |_| closing(first..=c_int::MAX);
    fn close_range(first: c_uint, last: c_uint, flags: c_int) -> c_int = |_| {
        only_if(flags.cast_unsigned() & libc::CLOSE_RANGE_CLOEXEC == 0)?;
        closing(first.try_into().ok()?..=last.try_into().unwrap_or(c_int::MAX))
    };
    fn fclose(file: *mut libc::FILE) -> c_int = |_| {
        own_task().filter(|_| !file.is_null())?;
        let fd = inside(|| libc::fileno(file));
        closing(fd..=fd)
    };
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

fn changing(sets_flags: bool, real: impl FnOnce() -> c_int) -> Option<c_int> {
    let result = sets_flags.then(real)?;
    io::note_change();
    Some(result)
}

/// Lets the calls that are parked on `closed` keep their files, and then passes through.
fn closing<T>(closed: RangeInclusive<c_int>) -> Option<T> {
    let task = own_task()?;
    inside(|| io::closing(task, closed));
    None
}

/// The last close of a socket with `SO_LINGER` waits, so a helper thread makes that one.
fn close_lingering(fd: c_int) -> Option<c_int> {
    only_if(io::some_socket_lingers())?;
    let closed = hooked("close", |call| {
        let lingers = io::option::<libc::linger>(fd, libc::SO_LINGER)
            .is_ok_and(|linger| linger.l_onoff != 0 && linger.l_linger != 0);
        // SAFETY: the caller gives up `fd`, and the duplicate is closed once.
        unsafe {
            let last = if lingers { libc::fcntl(fd, libc::F_DUPFD_CLOEXEC, 0) } else { -1 };
            let closed = checked(libc::close(fd));
            if last >= 0 && call.offload(|| libc::close(last)).is_err() {
                libc::close(last);
            }
            closed
        }
    });
    closed.map(or_errno)
}
