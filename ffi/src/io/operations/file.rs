//! `read` and `write`, on a descriptor of any kind.

#![allow(unsafe_code)]

use core::ffi::c_int;

use libc::iovec;

use super::buffers::Buffers;
use super::socket::{message, receive, send};
use super::terminal::Terminal;
use crate::io::call::{Call, Direction};
use crate::status::{Errno, Result};
use crate::sys::{self, buffer, checked};

/// A write to a terminal is split into pieces of this size, so that a signal or a cancellation can
/// end it between them.
const TERMINAL_PIECE: usize = 256;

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

    let kind = sys::kind(call.fd())?;
    if matches!(kind, libc::S_IFREG | libc::S_IFDIR | libc::S_IFBLK) || buffers.len() == 0 {
        call.never_yields.set(true);
        return plain(call.fd(), list, count, 0);
    }
    let terminal = if kind == libc::S_IFCHR { Terminal::of(call.fd()) } else { None };
    let at_most =
        |fd, room: usize, rest: &[iovec]| match rest.iter().find(|first| first.iov_len > 0) {
            Some(first) if Buffers(rest).len() > room => {
                plain(fd, &buffer(first.iov_base, first.iov_len.min(room)), 1, 0)
            }
            _ => plain(fd, rest.as_ptr(), rest.len(), 0),
        };
    let part = |done| {
        buffers.after(done, |rest| {
            // Devices such as `/dev/zero` return short counts under `RWF_NOWAIT`, so skip it for
            // them.
            if kind != libc::S_IFCHR {
                match call
                    .retry(direction, |fd| plain(fd, rest.as_ptr(), rest.len(), libc::RWF_NOWAIT))
                {
                    Err(Errno(libc::EOPNOTSUPP)) => {}
                    result => return result,
                }
            }
            let wrong_way =
                if direction == Direction::In { libc::O_WRONLY } else { libc::O_RDONLY };
            let access = sys::flags(call.fd())? & libc::O_ACCMODE;
            match (direction, kind, terminal) {
                _ if access == wrong_way => Err(Errno(libc::EBADF)),
                _ if !call.blocks() => at_most(call.fd(), usize::MAX, rest),
                (Direction::In, _, Some(terminal)) => {
                    terminal.read(call, buffers.len(), |room| at_most(call.fd(), room, rest))
                }
                // A writable terminal may have room for just one byte, so the write can still
                // block. A helper thread makes it.
                (Direction::Out, _, Some(_)) => call.when_ready(direction, |_| {
                    // SAFETY: a write is safe on any thread.
                    let write =
                        || unsafe { call.offload(|| at_most(call.fd(), TERMINAL_PIECE, rest)) };
                    call.cx().shield(write)?
                }),
                // A writable pipe has room for `PIPE_BUF` bytes, so a write of that many does not
                // block.
                (Direction::Out, libc::S_IFIFO, _) => {
                    call.when_ready(direction, |fd| at_most(fd, libc::PIPE_BUF, rest))
                }
                // A FIFO that has never had a writer reads as end of file, but `poll` does not
                // report it. `vmsplice` is a read that can be told not to block.
                (Direction::In, libc::S_IFIFO, _) if access == libc::O_RDONLY => {
                    // SAFETY: as the caller promises. On a reading end this is a read.
                    call.retry(direction, |fd| unsafe {
                        checked(libc::vmsplice(
                            fd,
                            rest.as_ptr(),
                            rest.len(),
                            libc::SPLICE_F_NONBLOCK,
                        ))
                    })
                }
                _ => call.when_ready(direction, |fd| at_most(fd, usize::MAX, rest)),
            }
        })
    };

    let result = match part(0) {
        Ok(done)
            if direction == Direction::Out && (kind == libc::S_IFIFO || terminal.is_some()) =>
        {
            Ok(call.complete(done, buffers.len(), part))
        }
        result => result,
    };
    call.never_yields.set(kind == libc::S_IFCHR && terminal.is_none() && result.is_ok());
    result
}
