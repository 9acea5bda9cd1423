//! `sendfile`, `splice` and `tee`, which copy within Linux and cannot always be told not to block.
//! A helper thread then makes the call.

#![allow(unsafe_code)]

use core::ffi::{c_int, c_uint};

use cokern_ffi::io::{self, Direction};
use cokern_ffi::status::Result;
use cokern_ffi::sys::{self, AGAIN, checked};
use libc::{O_ACCMODE, O_NONBLOCK, S_IFIFO, S_IFREG, SPLICE_F_NONBLOCK, off_t, off64_t};

use crate::interpose::{interpose, on_descriptor, only_if};
use crate::output::may_park_writing;

interpose! {
    fn sendfile(to: c_int, from: c_int, offset: *mut off_t, length: usize) -> isize =
        |_| send_file(to, from, |to, from| sendfile(to, from, offset, length));
    fn sendfile64(to: c_int, from: c_int, offset: *mut off64_t, length: usize) -> isize =
        |_| send_file(to, from, |to, from| sendfile64(to, from, offset, length));
    fn splice(from: c_int, from_offset: *mut off64_t, to: c_int, to_offset: *mut off64_t, length: usize, flags: c_uint) -> isize = |_| {
        only_if(length > 0)?;
        let is_plain = from_offset.is_null() && to_offset.is_null() && flags & !SPLICE_FLAGS == 0;
        through_pipe("splice", from, to, flags, is_plain, |from, to, flags| splice(from, from_offset, to, to_offset, length, flags))
    };
    fn tee(from: c_int, to: c_int, length: usize, flags: c_uint) -> isize = |_| {
        only_if(length > 0)?;
        through_pipe("tee", from, to, flags, false, |from, to, flags| tee(from, to, length, flags))
    };
}

const SPLICE_FLAGS: c_uint =
    libc::SPLICE_F_MOVE | SPLICE_F_NONBLOCK | libc::SPLICE_F_MORE | libc::SPLICE_F_GIFT;

/// # Safety
/// `real` is safe on any thread.
unsafe fn send_file(to: c_int, from: c_int, real: impl Fn(c_int, c_int) -> isize) -> Option<isize> {
    may_park_writing(to)?;
    on_descriptor("sendfile", to, |call| {
        let waits = match sys::kind(to) {
            Err(_) | Ok(S_IFREG) => false,
            // From a file, the call fills the room that a pipe has and returns.
            Ok(S_IFIFO) if sys::is_standard_output(to) && sys::kind(from) == Ok(S_IFREG) => {
                sys::readiness(to, libc::POLLOUT) == 0
            }
            Ok(_) => true,
        };
        if !waits || !call.blocks() {
            return checked(real(to, from));
        }
        let from = call.keep([from])?;
        // SAFETY: as the caller promises.
        unsafe { io::on_helper(call, Direction::Out, |to| checked(real(to, from.first()))) }
    })
}

/// One of the two descriptors of a copy.
struct End {
    fd: c_int,
    kind: libc::mode_t,
    flags: c_int,
}

impl End {
    fn of(fd: c_int) -> Result<Self> {
        Ok(Self { fd, kind: sys::kind(fd)?, flags: sys::flags(fd)? })
    }

    fn is_pipe(&self) -> bool {
        self.kind == S_IFIFO
    }

    /// Whether `SPLICE_F_NONBLOCK` is enough for a call not to wait for it.
    fn obeys_flag(&self) -> bool {
        matches!(self.kind, S_IFIFO | S_IFREG)
    }

    fn is_connection(&self) -> bool {
        sys::option::SO_TYPE.get(self.fd) == Ok(libc::SOCK_STREAM)
            && sys::option::SO_ACCEPTCONN.get(self.fd) == Ok(0)
    }
}

/// Whether Linux is sure to accept a `splice` between a pipe and a socket, and to wait for input.
fn waits_for_input(from: &End, to: &End) -> bool {
    (from.is_pipe() && to.is_connection() || from.is_connection() && to.is_pipe())
        && from.flags & O_ACCMODE != libc::O_WRONLY
        && to.flags & libc::O_APPEND == 0
        && sys::readiness(to.fd, libc::POLLOUT) == libc::POLLOUT
}

/// `is_plain` means a `splice` with no offsets and no unknown flags.
///
/// # Safety
/// `real` is safe on any thread.
unsafe fn through_pipe(
    name: &'static str,
    from: c_int,
    to: c_int,
    flags: c_uint,
    is_plain: bool,
    real: impl Fn(c_int, c_int, c_uint) -> isize,
) -> Option<isize> {
    may_park_writing(to)?;
    on_descriptor(name, from, |call| {
        if sys::is_standard_output(to) {
            call.forbid_yield();
        }
        let (Ok(source), Ok(target)) = (End::of(from), End::of(to)) else {
            return checked(real(from, to, flags));
        };
        // This applies to the pipe's end and to reading a Unix socket. Other descriptors ignore it.
        let nonblocking = flags & SPLICE_F_NONBLOCK != 0
            || [&source, &target].iter().any(|end| end.is_pipe() && end.flags & O_NONBLOCK != 0);
        let reading_waits = source.flags & O_NONBLOCK == 0
            && !(nonblocking && (source.is_pipe() || sys::is_unix(from)));
        let writing_waits = target.flags & O_NONBLOCK == 0 && !(nonblocking && target.is_pipe());
        if !(reading_waits || writing_waits) {
            return checked(real(from, to, flags));
        }
        let can_try = source.obeys_flag() && target.obeys_flag();
        if can_try {
            match checked(real(from, to, flags | SPLICE_F_NONBLOCK)) {
                Err(AGAIN) if !nonblocking => {}
                result => return result,
            }
        }
        let to = call.keep([to])?;
        // An idle source should not hold a thread, but only a call that Linux accepts may wait.
        if reading_waits && (can_try || is_plain && waits_for_input(&source, &target)) {
            call.when_ready(Direction::In, |_| Ok(()))?;
        }
        // SAFETY: as the caller promises.
        unsafe { io::on_helper(call, Direction::In, |from| checked(real(from, to.first(), flags))) }
    })
}
