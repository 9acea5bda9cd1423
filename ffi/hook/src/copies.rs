//! `sendfile`, `splice` and `tee`, which copy within Linux and cannot always be told not to block.
//! The task waits until the descriptor is ready, and then a helper thread makes the call.

#![allow(unsafe_code)]

use core::ffi::{c_int, c_uint};

use cokern_ffi::io::{Call, Direction};
use cokern_ffi::status::{Errno, Result};
use cokern_ffi::sys::{self, checked};
use libc::{O_ACCMODE, O_NONBLOCK, S_IFIFO, off_t, off64_t};

use crate::interpose::{interpose, on_descriptor, only_if};

interpose! {
    fn sendfile(to: c_int, from: c_int, offset: *mut off_t, length: usize) -> isize =
        |_| send_file(to, from, length, |to, from| sendfile(to, from, offset, length));
    fn sendfile64(to: c_int, from: c_int, offset: *mut off64_t, length: usize) -> isize =
        |_| send_file(to, from, length, |to, from| sendfile64(to, from, offset, length));
    fn splice(from: c_int, from_offset: *mut off64_t, to: c_int, to_offset: *mut off64_t, length: usize, flags: c_uint) -> isize =
        |_| through_pipe("splice", from, to, length, flags, |from, to| splice(from, from_offset, to, to_offset, length, flags));
    fn tee(from: c_int, to: c_int, length: usize, flags: c_uint) -> isize =
        |_| through_pipe("tee", from, to, length, flags, |from, to| tee(from, to, length, flags));
}

/// Makes a writing call on a helper thread. Helpers block all signals, so if `signals` is set, this
/// raises the `SIGPIPE` that the caller would have got.
///
/// # Safety
/// `real` is safe on any thread.
pub(crate) unsafe fn on_helper(
    call: &Call<'_>,
    signals: bool,
    real: impl FnOnce() -> isize,
) -> Result<usize> {
    // SAFETY: as the caller promises.
    let written = unsafe { call.offload(|| checked(real())) }?;
    if signals && written == Err(Errno(libc::EPIPE)) {
        // SAFETY: takes no pointer.
        unsafe { libc::raise(libc::SIGPIPE) };
    }
    written
}

/// # Safety
/// As for [`on_helper`].
unsafe fn send_file(
    to: c_int,
    from: c_int,
    length: usize,
    real: impl Fn(c_int, c_int) -> isize,
) -> Option<isize> {
    only_if(length > 0)?;
    on_descriptor("sendfile", to, |call| {
        if !call.blocks() {
            return checked(real(to, from));
        }
        let from = call.keep(from)?;
        call.when_ready(Direction::Out, |_| Ok(()))?;
        // SAFETY: as the caller promises.
        unsafe { on_helper(call, true, || real(call.fd(), from.fd())) }
    })
}

/// # Safety
/// As for [`on_helper`].
unsafe fn through_pipe(
    name: &'static str,
    from: c_int,
    to: c_int,
    length: usize,
    flags: c_uint,
    real: impl Fn(c_int, c_int) -> isize,
) -> Option<isize> {
    only_if(length > 0)?;
    on_descriptor(name, from, |call| {
        let end = |fd| Ok::<_, Errno>((sys::kind(fd)? == S_IFIFO, sys::flags(fd)?));
        let ends @ [(from_pipe, from_flags), (to_pipe, to_flags)] = [end(from)?, end(to)?];
        let is_valid = (from_pipe || to_pipe)
            && from_flags & O_ACCMODE != libc::O_WRONLY
            && to_flags & O_ACCMODE != libc::O_RDONLY;
        // This applies to the pipe's end and to reading a Unix socket. Other descriptors ignore it.
        let nonblocking = flags & libc::SPLICE_F_NONBLOCK != 0
            || ends.iter().any(|&(is_pipe, flags)| is_pipe && flags & O_NONBLOCK != 0);
        let reading_waits =
            from_flags & O_NONBLOCK == 0 && !(nonblocking && (from_pipe || sys::is_unix(from)));
        let writing_waits = to_flags & O_NONBLOCK == 0 && !(nonblocking && to_pipe);
        if !is_valid || !(reading_waits || writing_waits) {
            return checked(real(from, to));
        }
        let to = call.keep(to)?;
        if reading_waits {
            call.when_ready(Direction::In, |_| Ok(()))?;
        }
        // SAFETY: as the caller promises.
        unsafe { on_helper(call, true, || real(call.fd(), to.fd())) }
    })
}
