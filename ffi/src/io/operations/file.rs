//! `read` and `write`, on a descriptor of any kind.

#![allow(unsafe_code)]

use core::cell::Cell;
use core::ffi::c_int;
use core::ptr;

use libc::iovec;

use super::buffers::Buffers;
use super::helper::on_helper;
use super::method::{Method, room_when_ready};
use super::socket::{message, receive, send};
use super::terminal::Terminal;
use crate::io::call::{Call, Direction};
use crate::status::{Errno, Result};
use crate::sys::{self, buffer, checked};

/// Whether it is a device such as `/dev/null` or `/dev/urandom`, which never waits. Their major
/// number is 1, which they share with `/dev/kmsg`.
fn is_memory_device(file: &libc::stat64) -> bool {
    file.st_mode & libc::S_IFMT == libc::S_IFCHR
        && libc::major(file.st_rdev) == 1
        && libc::minor(file.st_rdev) != 11
}

/// A blocking `readv` or `writev` or, with one buffer, `read` or `write`.
///
/// # Safety
/// As for those.
pub unsafe fn stream(
    call: &Call<'_>,
    direction: Direction,
    list: *const iovec,
    count: usize,
) -> Result<usize> {
    // SAFETY: as the caller promises.
    let plain = |fd, list: *const iovec, count: usize, flags| unsafe {
        checked(match (direction, list.as_ref().filter(|_| (count, flags) == (1, 0))) {
            (Direction::In, Some(only)) => libc::read(fd, only.iov_base, only.iov_len),
            (Direction::Out, Some(only)) => libc::write(fd, only.iov_base, only.iov_len),
            (Direction::In, None) => libc::preadv64v2(fd, list, count as c_int, -1, flags),
            (Direction::Out, None) => libc::pwritev64v2(fd, list, count as c_int, -1, flags),
        })
    };
    // Let Linux report the bad arguments.
    if list.is_null() || count > libc::UIO_MAXIOV as usize {
        return plain(call.fd(), list, count, 0);
    }
    // SAFETY: as the caller promises.
    let buffers = unsafe { Buffers::new(list, count) };
    // Try it as a socket first: that is the common case, and saves an `fstat`.
    // SAFETY: as the caller promises.
    let on_socket = unsafe {
        match direction {
            // A `read` of no bytes returns at once, while `recv` would wait and then consume a
            // datagram.
            Direction::In if buffers.len() == 0 => return plain(call.fd(), list, count, 0),
            Direction::In => receive(call, &mut message(list, count), 0),
            Direction::Out => send(call, &message(list, count), 0),
        }
    };
    if on_socket != Err(Errno(libc::ENOTSOCK)) {
        return on_socket;
    }

    let file = sys::describe(call.fd())?;
    let kind = file.st_mode & libc::S_IFMT;
    let is_stored = matches!(kind, libc::S_IFREG | libc::S_IFDIR | libc::S_IFBLK);
    if is_stored || is_memory_device(&file) || buffers.len() == 0 {
        call.forbid_yield();
        return plain(call.fd(), list, count, 0);
    }
    let terminal = if kind == libc::S_IFCHR { Terminal::of(call.fd()) } else { None };
    if terminal.is_some_and(|terminal| terminal.is_barred(call.fd(), direction)) {
        // Job control acts on the calling thread's signals, and even on a call for no bytes.
        plain(call.fd(), &buffer(ptr::null(), 0), 1, 0)?;
    }
    let helper_has_run = Cell::new(false);
    let transfer = |rest: &[iovec]| {
        let whole = |fd, flags| plain(fd, rest.as_ptr(), rest.len(), flags);
        // Even where the flag is not supported, this has Linux check the access mode.
        match call.retry(direction, |fd| whole(fd, libc::RWF_NOWAIT)) {
            Err(Errno(libc::EOPNOTSUPP)) => {}
            result => return result,
        }
        let flags = sys::flags(call.fd())?;
        if flags & libc::O_NONBLOCK != 0 {
            return call.retry(direction, |fd| whole(fd, 0));
        }
        // A FIFO that has never had a writer reads as end of file, but `poll` does not report it.
        // `vmsplice` is a read that can be told not to block.
        if kind == libc::S_IFIFO && flags & libc::O_ACCMODE == libc::O_RDONLY {
            // SAFETY: as the caller promises. On a reading end this is a read.
            return call.retry(direction, |fd| unsafe {
                checked(libc::vmsplice(fd, rest.as_ptr(), rest.len(), libc::SPLICE_F_NONBLOCK))
            });
        }
        let real = |fd| {
            helper_has_run.set(true);
            whole(fd, 0)
        };
        // SAFETY: a read or a write is safe on any thread, and the task waits meanwhile.
        let helped = || unsafe { on_helper(call, direction, real) };
        let outcome = match Method::choose(call.fd(), kind, terminal, direction, &Buffers(rest)) {
            Method::Helper => Some(helped()),
            Method::HelperWhenReady => call.when_ready(direction, |_| Ok(Some(helped())))?,
            Method::WhenReady => None,
        };
        // A call that need not wait must still succeed in a cancelled task, or if no helper starts.
        if outcome == Some(Err(Errno(libc::ECANCELED))) {
            helper_has_run.set(false);
        }
        outcome.filter(|_| helper_has_run.get()).unwrap_or_else(|| {
            let room = if direction == Direction::In {
                usize::MAX
            } else {
                room_when_ready(kind, terminal)
            };
            call.when_ready(direction, |fd| match rest.iter().find(|first| first.iov_len > 0) {
                Some(first) if Buffers(rest).len() > room => {
                    plain(fd, &buffer(first.iov_base, first.iov_len.min(room)), 1, 0)
                }
                _ => whole(fd, 0),
            })
        })
    };

    let part = |done| buffers.after(done, transfer);
    let done = part(0)?;
    if direction == Direction::In || (kind != libc::S_IFIFO && terminal.is_none()) {
        return Ok(done);
    }
    // A helper's write is short only if the real one would be.
    Ok(call.complete(
        done,
        buffers.len(),
        |done| if helper_has_run.get() { Ok(0) } else { part(done) },
    ))
}
