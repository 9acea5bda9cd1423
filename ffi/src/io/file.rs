//! `read` and `write`, on a descriptor of any kind.

use core::ffi::c_int;
use core::mem::MaybeUninit;
use core::time::Duration;

use libc::iovec;

use super::descriptor::Buffers;
use super::{AGAIN, Call, Direction, buffer, checked, message, receive, send};
use crate::status::{Errno, Result};

/// A terminal that is ready has room for this much.
const TERMINAL_ROOM: usize = 256;

/// A blocking `readv` or `writev`.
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
        checked(match direction {
            Direction::In => libc::preadv64v2(fd, list, count as c_int, -1, flags),
            Direction::Out => libc::pwritev64v2(fd, list, count as c_int, -1, flags),
        })
    };
    if list.is_null() || count > libc::UIO_MAXIOV as usize {
        return plain(call.fd(), list, count, 0);
    }
    // SAFETY: as the caller promises.
    let buffers = unsafe { Buffers::new(list, count) };
    // SAFETY: as the caller promises.
    let on_socket = unsafe {
        match direction {
            // Unlike `recv`, this neither waits nor takes a datagram.
            Direction::In if buffers.len() == 0 => return plain(call.fd(), list, count, 0),
            Direction::In => receive(call, &mut message(list, count), 0),
            Direction::Out => send(call, &message(list, count), 0),
        }
    };
    if on_socket != Err(Errno(libc::ENOTSOCK)) {
        return on_socket;
    }

    let kind = super::describe(call.fd())?.st_mode & libc::S_IFMT;
    if matches!(kind, libc::S_IFREG | libc::S_IFDIR | libc::S_IFBLK) || buffers.len() == 0 {
        call.exclusive.set(true);
        return plain(call.fd(), list, count, 0);
    }
    let terminal = if kind == libc::S_IFCHR { terminal(call.fd()) } else { None };
    let part = |done| {
        buffers.after(done, |rest| {
            // Devices such as `/dev/zero` take this flag as leave to stop short.
            if kind != libc::S_IFCHR {
                match call
                    .persist(direction, |fd| plain(fd, rest.as_ptr(), rest.len(), libc::RWF_NOWAIT))
                {
                    Err(Errno(libc::EOPNOTSUPP)) => {}
                    result => return result,
                }
            }
            let wrong_way =
                if direction == Direction::In { libc::O_WRONLY } else { libc::O_RDONLY };
            let flags = super::flags(call.fd())?;
            if flags & libc::O_ACCMODE == wrong_way {
                return Err(Errno(libc::EBADF));
            }
            let room = match (direction, kind, terminal) {
                _ if flags & libc::O_NONBLOCK != 0 => usize::MAX,
                (Direction::Out, libc::S_IFIFO, _) => libc::PIPE_BUF,
                (Direction::Out, _, Some(_)) => TERMINAL_ROOM,
                _ => usize::MAX,
            };
            let piece = [buffer(rest[0].iov_base, rest[0].iov_len.min(room))];
            let rest = if Buffers(rest).len() > room { &piece } else { rest };
            call.when_ready(direction, |fd| plain(fd, rest.as_ptr(), rest.len(), 0))
        })
    };

    let tenths =
        terminal.filter(|_| direction == Direction::In).and_then(|mode| patience_in_tenths(&mode));
    if let Some(tenths) = tenths {
        call.set_timeout(Duration::from_millis(100) * tenths.into());
    }
    let result = match part(0) {
        Err(AGAIN) if tenths.is_some() && (tenths == Some(0) || call.blocks()) => Ok(0),
        Ok(done)
            if direction == Direction::Out && (kind == libc::S_IFIFO || terminal.is_some()) =>
        {
            Ok(call.complete(done, buffers.len(), part))
        }
        result => result,
    };
    call.exclusive.set(kind == libc::S_IFCHR && terminal.is_none() && result.is_ok());
    result
}

/// The mode of `fd`, if it is a terminal.
fn terminal(fd: c_int) -> Option<libc::termios> {
    let mut mode = MaybeUninit::zeroed();
    // SAFETY: its fields are numbers.
    unsafe { (libc::tcgetattr(fd, mode.as_mut_ptr()) == 0).then(|| mode.assume_init()) }
}

/// After how long a read gives 0 bytes, if the terminal is set to do that.
fn patience_in_tenths(mode: &libc::termios) -> Option<u8> {
    (mode.c_lflag & libc::ICANON == 0 && mode.c_cc[libc::VMIN] == 0)
        .then_some(mode.c_cc[libc::VTIME])
}
