//! Sending and receiving, with `MSG_DONTWAIT`.

#![allow(unsafe_code)]

use core::ffi::c_int;

use libc::{MSG_DONTWAIT, MSG_PEEK, MSG_WAITALL, iovec, msghdr};

use super::buffers::Buffers;
use crate::io::call::{Backoff, Call, Direction};
use crate::status::{Errno, Result};
use crate::sys::{self, AGAIN, Backlog, Semantics, checked, option, queued, readiness};

unsafe extern "C" {
    /// Returns 1 if urgent data is next. Linux ends a partly filled receive there.
    safe fn sockatmark(fd: c_int) -> c_int;
}

/// The flags with which a receive still takes data from the front of the socket, as `read` does.
const ORDINARY_FLAGS: c_int = MSG_WAITALL | libc::MSG_NOSIGNAL | libc::MSG_CMSG_CLOEXEC;

/// A message of `count` buffers, with no address and no control data.
pub fn message(buffers: *const iovec, count: usize) -> msghdr {
    // SAFETY: its fields are pointers and numbers.
    msghdr { msg_iov: buffers.cast_mut(), msg_iovlen: count as _, ..unsafe { core::mem::zeroed() } }
}

/// The bytes in the buffers of `message`.
///
/// # Safety
/// Its list of buffers can be read.
pub unsafe fn total_length(message: &msghdr) -> usize {
    // SAFETY: as the caller promises.
    unsafe { Buffers::new(message.msg_iov, message.msg_iovlen as _) }.len()
}

/// A blocking `sendmsg`.
///
/// # Safety
/// As for `sendmsg`.
pub unsafe fn send(call: &Call<'_>, whole: *const msghdr, flags: c_int) -> Result<usize> {
    let flags = if call.semantics == Semantics::Api { flags | libc::MSG_NOSIGNAL } else { flags };
    let attempt = |fd, message: *const msghdr, flags| {
        // SAFETY: as the caller promises; later messages are parts of the first.
        checked(unsafe { libc::sendmsg(fd, message, flags | MSG_DONTWAIT) })
    };
    if flags & MSG_DONTWAIT != 0 {
        return attempt(call.fd(), whole, flags);
    }
    // When a Unix socket fails while a send is blocked, Linux returns the socket's pending error
    // and raises no `SIGPIPE`. A fresh send would give `EPIPE` and the signal, so correct for that.
    let after_waiting = |fd, message| match attempt(fd, message, flags | libc::MSG_NOSIGNAL) {
        Err(Errno(libc::EPIPE)) => Err(Errno(
            option::SO_ERROR.get(fd).ok().filter(|&code| code != 0).unwrap_or(libc::EPIPE),
        )),
        result => result,
    };
    let sent =
        call.retry(Direction::Out, |fd| match call.has_waited() && call.is_on_unix_socket() {
            true => after_waiting(fd, whole),
            false => attempt(fd, whole, flags),
        })?;
    call.task.predictor.note_write(call.fd());
    // SAFETY: Linux has just accepted the message.
    let buffers = unsafe { Buffers::new((*whole).msg_iov, (*whole).msg_iovlen as _) };
    Ok(call.complete(sent, buffers.len(), |done| {
        if call.is_on_unix_socket() {
            call.finish_part();
        }
        call.retry(Direction::Out, |fd| match has_error_for_next_call(call) {
            true => Ok(0),
            false => {
                buffers.after(done, |rest| after_waiting(fd, &message(rest.as_ptr(), rest.len())))
            }
        })
    }))
}

/// A blocking `recvmsg`.
///
/// # Safety
/// As for `recvmsg`, and `whole` is not null.
pub unsafe fn receive(call: &Call<'_>, whole: *mut msghdr, flags: c_int) -> Result<usize> {
    // SAFETY: as the caller promises.
    unsafe {
        if flags & (MSG_DONTWAIT | libc::MSG_OOB | libc::MSG_ERRQUEUE) != 0 {
            return checked(libc::recvmsg(call.fd(), whole, flags | MSG_DONTWAIT));
        }
        if flags & MSG_WAITALL == 0 && !sys::some_socket_has_a_low_water_mark() {
            return receive_some(call, whole, flags);
        }
        // `MSG_WAITALL` and `SO_RCVLOWAT` wait for more than the first data, but `MSG_DONTWAIT`
        // ignores both.
        let original = *whole;
        let received = receive_some(call, whole, flags)?;
        let buffers = Buffers::new(original.msg_iov, original.msg_iovlen as _);
        if received >= buffers.len() || option::SO_TYPE.get(call.fd()) != Ok(libc::SOCK_STREAM) {
            return Ok(received);
        }
        let wanted = match flags & MSG_WAITALL {
            0 => buffers.len().min(option::SO_RCVLOWAT.get(call.fd()).unwrap_or(1) as usize),
            _ => buffers.len(),
        };
        Ok(match flags & MSG_PEEK {
            0 => receive_rest(call, whole, &original, flags, received, wanted),
            _ => peek_again(call, whole, &original, flags, received, wanted),
        })
    }
}

/// Waits for the first data.
///
/// # Safety
/// As for [`receive`].
unsafe fn receive_some(call: &Call<'_>, message: *mut msghdr, flags: c_int) -> Result<usize> {
    let (predictor, mut attempts) = (&call.task.predictor, 0_u32);
    // SAFETY: as the caller promises.
    let skips_first = call.expects_to_wait(|| unsafe { is_ordinary(&*message, flags) });
    let mut attempt = |fd| {
        attempts = attempts.saturating_add(1);
        if attempts == 1 && skips_first {
            return Err(AGAIN);
        }
        // Midway through a `recvmmsg`, stop without consuming the socket's error. The caller
        // discards this `EIO`, and the next call reports the real one.
        if call.has_progressed() && readiness(fd, 0) & libc::POLLERR != 0 {
            return Err(Errno(libc::EIO));
        }
        // A datagram socket that has been shut down returns `EAGAIN` for ever under `MSG_DONTWAIT`.
        // Without the flag it returns 0 at once.
        let ended = attempts > 2 && readiness(fd, libc::POLLRDHUP) & libc::POLLRDHUP != 0;
        // SAFETY: as the caller promises.
        unsafe {
            let flags_now = if ended { flags } else { flags | MSG_DONTWAIT };
            let received = checked(libc::recvmsg(fd, message, flags_now));
            predictor.drains.note_read(fd, backlog(received, message, flags));
            received
        }
    };
    let mut received = call.retry(Direction::In, &mut attempt);
    // A cancelled task still gets data that is already there, so make the try that was skipped.
    if skips_first && received == Err(Errno(libc::ECANCELED)) {
        received = attempt(call.fd())
            .map_err(|error| if error == AGAIN { Errno(libc::ECANCELED) } else { error });
    }
    match received {
        Ok(1..) if !call.has_waited_long() => predictor.note_read(call.fd(), call.has_waited()),
        Err(Errno(libc::ENOTSOCK)) if !call.has_waited() => {}
        _ => predictor.forget(),
    }
    received
}

/// Whether Linux is sure to wait for data, rather than refuse these arguments or return at once.
///
/// # Safety
/// As for [`receive`].
unsafe fn is_ordinary(message: &msghdr, flags: c_int) -> bool {
    flags & !ORDINARY_FLAGS == 0
        && c_int::try_from(message.msg_namelen).is_ok()
        && !message.msg_iov.is_null()
        && message.msg_iovlen <= libc::UIO_MAXIOV as _
        // SAFETY: as the caller promises.
        && (1..Buffers::MAX_TRANSFER).contains(&unsafe { total_length(message) })
}

/// What a receive shows about the data that is left, if the socket is a stream.
///
/// # Safety
/// `received` is what Linux has just returned for `message`.
unsafe fn backlog(received: Result<usize>, message: *const msghdr, flags: c_int) -> Backlog {
    // Control data ends a read early, and sets a flag if there is no room for it.
    let is_short = |count, message: &msghdr| {
        // SAFETY: as the caller promises.
        count < unsafe { total_length(message) }
            && message.msg_controllen == 0
            && message.msg_flags & !libc::MSG_CMSG_CLOEXEC == 0
    };
    match received {
        _ if flags & !ORDINARY_FLAGS != 0 => Backlog::Unknown,
        Err(AGAIN) => Backlog::Empty,
        // SAFETY: as the caller promises.
        Ok(count @ 1..) if is_short(count, unsafe { &*message }) => Backlog::Drained,
        _ => Backlog::Unknown,
    }
}

/// Receives more until there are `wanted` bytes, and stops early where Linux would.
///
/// # Safety
/// As for [`receive`]. `original` is how `whole` was at first.
unsafe fn receive_rest(
    call: &Call<'_>,
    whole: *mut msghdr,
    original: &msghdr,
    flags: c_int,
    received: usize,
    wanted: usize,
) -> usize {
    // SAFETY: as the caller promises.
    unsafe {
        let buffers = Buffers::new(original.msg_iov, original.msg_iovlen as _);
        call.complete(received, wanted, |done| {
            call.retry(Direction::In, |fd| {
                if carries_descriptors(&*whole)
                    || sockatmark(fd) == 1
                    || (has_error_for_next_call(call) && queued(fd) == Ok(0))
                {
                    return Ok(0);
                }
                buffers.after(done, |rest| {
                    let mut part = message(rest.as_ptr(), rest.len());
                    (part.msg_control, part.msg_controllen) =
                        (original.msg_control, original.msg_controllen);
                    let more = checked(libc::recvmsg(fd, &mut part, flags | MSG_DONTWAIT))?;
                    if more > 0 {
                        ((*whole).msg_controllen, (*whole).msg_flags) =
                            (part.msg_controllen, part.msg_flags);
                    }
                    Ok(more)
                })
            })
        })
    }
}

/// Repeats a `MSG_PEEK` until it sees `wanted` bytes. The socket stays readable all along, so this
/// has to retry on a timer.
///
/// # Safety
/// As for [`receive_rest`].
unsafe fn peek_again(
    call: &Call<'_>,
    whole: *mut msghdr,
    original: &msghdr,
    flags: c_int,
    mut seen: usize,
    wanted: usize,
) -> usize {
    // A Unix socket's peek never waits for more.
    let mut open = !call.is_on_unix_socket();
    let mut backoff = Backoff::default();
    call.note_progress();
    while open
        && 0 < seen
        && seen < wanted
        && call.wait(Direction::In, Some(backoff.next(call.cx()))).is_ok()
    {
        open = readiness(call.fd(), libc::POLLRDHUP) == 0;
        // SAFETY: as the caller promises.
        unsafe {
            *whole = *original;
            seen = checked(libc::recvmsg(call.fd(), whole, flags | MSG_DONTWAIT)).unwrap_or(seen);
        }
    }
    seen
}

/// Whether `message` passes descriptors. That ends a receive, even one with `MSG_WAITALL`.
///
/// # Safety
/// Linux has filled in or accepted `message`.
pub unsafe fn carries_descriptors(message: &msghdr) -> bool {
    // SAFETY: as the caller promises.
    unsafe {
        let first = libc::CMSG_FIRSTHDR(message).as_ref();
        core::iter::successors(first, |&header| libc::CMSG_NXTHDR(message, header).as_ref()).any(
            |header| (header.cmsg_level, header.cmsg_type) == (libc::SOL_SOCKET, libc::SCM_RIGHTS),
        )
    }
}

/// Whether a partly done transfer must stop now, because another try would consume an error that
/// Linux keeps for the next call. For Unix sockets Linux does not keep it.
fn has_error_for_next_call(call: &Call<'_>) -> bool {
    readiness(call.fd(), 0) == libc::POLLERR | libc::POLLHUP && !call.is_on_unix_socket()
}
