//! The read, write, send and receive families.

#![allow(unsafe_code)]

use core::ffi::{c_int, c_uint, c_void};
use core::time::Duration;

use cokern_ffi::io::{self, Call, Direction, Direction::In, Direction::Out};
use cokern_ffi::status::Result;
use cokern_ffi::sys::{self, checked};
use libc::{iovec, mmsghdr, msghdr, off_t, off64_t, sockaddr, socklen_t};

use crate::interpose::{forward, interpose, is_hooked, never_unwinding, on_descriptor, only_if};
use crate::output::may_park_writing;
use crate::owned::exit;
use crate::time::{self, Time, Timespec};

type Bytes = *mut c_void;

interpose! {
    fn read, __read(fd: c_int, start: Bytes, length: usize) -> isize = |_| stream_buffer("read", In, fd, start, length);
    fn write, __write(fd: c_int, start: Bytes, length: usize) -> isize = |_| stream_buffer("write", Out, fd, start, length);
    fn readv(fd: c_int, list: *const iovec, count: c_int) -> isize = |_| vectored(In, fd, list, count);
    fn writev(fd: c_int, list: *const iovec, count: c_int) -> isize = |_| vectored(Out, fd, list, count);

    // An offset of -1 means the current position. Any other needs a seekable file, which never
    // waits.
    fn preadv2(fd: c_int, list: *const iovec, count: c_int, offset: off_t, flags: c_int) -> isize =
        |_| only_if((offset, flags) == (-1, 0)).and_then(|()| vectored(In, fd, list, count));
    fn pwritev2(fd: c_int, list: *const iovec, count: c_int, offset: off_t, flags: c_int) -> isize =
        |_| only_if((offset, flags) == (-1, 0)).and_then(|()| vectored(Out, fd, list, count));
    fn preadv64v2(fd: c_int, list: *const iovec, count: c_int, offset: off64_t, flags: c_int) -> isize =
        |_| only_if((offset, flags) == (-1, 0)).and_then(|()| vectored(In, fd, list, count));
    fn pwritev64v2(fd: c_int, list: *const iovec, count: c_int, offset: off64_t, flags: c_int) -> isize =
        |_| only_if((offset, flags) == (-1, 0)).and_then(|()| vectored(Out, fd, list, count));

    fn vmsplice(fd: c_int, list: *const iovec, count: usize, flags: c_uint) -> isize = |real| {
        only_if(flags & libc::SPLICE_F_NONBLOCK == 0)?;
        may_park_writing(fd)?;
        on_descriptor("vmsplice", fd, |call| {
            let direction = if sys::flags(fd)? & libc::O_ACCMODE == libc::O_RDONLY { In } else { Out };
            let attempt = |fd| checked(vmsplice(fd, list, count, flags | libc::SPLICE_F_NONBLOCK));
            if call.blocks() { call.retry(direction, attempt) } else { checked(real()) }
        })
    };

    fn recv(fd: c_int, start: Bytes, length: usize, flags: c_int) -> isize =
        |_| receive_from("recv", fd, single_buffer(start, length)?, flags, None);
    fn recvfrom(fd: c_int, start: Bytes, length: usize, flags: c_int, address: *mut sockaddr, size: *mut socklen_t) -> isize = |_| {
        let sender = if address.is_null() { None } else { Some((address, size.as_mut()?)) };
        receive_from("recvfrom", fd, single_buffer(start, length)?, flags, sender)
    };
    fn recvmsg(fd: c_int, message: *mut msghdr, flags: c_int) -> isize, time64 __recvmsg64 = |_| {
        only_if(!message.is_null())?;
        on_descriptor("recvmsg", fd, |call| io::receive(call, message, flags))
    };
    fn recvmmsg(fd: c_int, list: *mut mmsghdr, count: c_uint, flags: c_int, timeout: *mut Timespec) -> c_int, time64 __recvmmsg64 = |real| {
        only_if(is_hooked() && !list.is_null())?;
        let limit = time::timeout(timeout)?;
        on_descriptor("recvmmsg", fd, |call| match flags & libc::MSG_DONTWAIT == 0 && count > 0 && call.blocks() {
            true => receive_many(call, core::slice::from_raw_parts_mut(list, count as usize), flags, limit, timeout.as_mut()),
            false => checked(real()),
        })
    };

    fn send, __send(fd: c_int, start: Bytes, length: usize, flags: c_int) -> isize =
        |_| send_message("send", fd, &io::message(&single_buffer(start, length)?, 1), flags);
    fn sendto(fd: c_int, start: Bytes, length: usize, flags: c_int, address: *mut sockaddr, size: socklen_t) -> isize = |_| {
        // Let the real call judge an odd address size: `sendmsg` accepts some that `sendto`
        // refuses.
        only_if(address.is_null() || (1..=size_of::<libc::sockaddr_storage>()).contains(&(size as usize)))?;
        let (buffer, msg_namelen) = (single_buffer(start, length)?, if address.is_null() { 0 } else { size });
        send_message("sendto", fd, &msghdr { msg_name: address.cast(), msg_namelen, ..io::message(&buffer, 1) }, flags)
    };
    fn sendmmsg(fd: c_int, list: *mut mmsghdr, count: c_uint, flags: c_int) -> c_int, time64 __sendmmsg64 = |_| {
        only_if(!list.is_null() && count > 0)?;
        let list = core::slice::from_raw_parts_mut(list, count.min(libc::UIO_MAXIOV as c_uint) as usize);
        on_descriptor("sendmmsg", fd, |call| send_many(call, list, flags))
    };
}

forward! {
    fn sendmsg(fd: c_int, message: *const msghdr, flags: c_int) -> isize, time64 __sendmsg64 = |real| {
        let sent = never_unwinding(|| send_message("sendmsg", fd, message, flags));
        exit::divert_if_due();
        let sent = sent.unwrap_or_else(real);
        // One of them may be a listener.
        if sent >= 0 && io::carries_descriptors(&*message) {
            sys::note_fork();
        }
        sent
    };

    fn eventfd_read(fd: c_int, value: *mut u64) -> c_int = |_| if read(fd, value.cast(), 8) == 8 { 0 } else { -1 };
    fn eventfd_write(fd: c_int, value: u64) -> c_int = |_| if write(fd, (&raw const value).cast_mut().cast(), 8) == 8 { 0 } else { -1 };

    // If the check fails, the real function aborts the program.
    fn __read_chk(fd: c_int, start: Bytes, length: usize, room: usize) -> isize =
        |real| if length <= room { read(fd, start, length) } else { real() };
    fn __recv_chk(fd: c_int, start: Bytes, length: usize, room: usize, flags: c_int) -> isize =
        |real| if length <= room { recv(fd, start, length, flags) } else { real() };
    fn __recvfrom_chk(fd: c_int, start: Bytes, length: usize, room: usize, flags: c_int, address: *mut sockaddr, size: *mut socklen_t) -> isize =
        |real| if length <= room { recvfrom(fd, start, length, flags, address, size) } else { real() };
}

/// The buffer of a plain `read` or `write`. A length over `isize::MAX` passes through, since the
/// vectored calls that we use would fail with a different error.
fn single_buffer(start: Bytes, length: usize) -> Option<iovec> {
    isize::try_from(length).ok().map(|_| sys::buffer(start, length))
}

/// Out of line, so that the caller has no local whose address is taken and can jump to the real
/// function. Each return that follows a system call is likely to be mispredicted.
#[inline(never)]
unsafe fn stream_buffer(
    name: &'static str,
    direction: Direction,
    fd: c_int,
    start: Bytes,
    length: usize,
) -> Option<isize> {
    // SAFETY: the contract of `read` or `write`.
    unsafe { stream(name, direction, fd, &[single_buffer(start, length)?]) }
}

unsafe fn stream(
    name: &'static str,
    direction: Direction,
    fd: c_int,
    list: &[iovec],
) -> Option<isize> {
    if direction == Out {
        may_park_writing(fd)?;
    }
    // SAFETY: the contract of `readv` or `writev`.
    on_descriptor(name, fd, |call| unsafe {
        io::stream(call, direction, list.as_ptr(), list.len())
    })
}

unsafe fn vectored(
    direction: Direction,
    fd: c_int,
    list: *const iovec,
    count: c_int,
) -> Option<isize> {
    only_if(is_hooked() && !list.is_null() && (1..=libc::UIO_MAXIOV).contains(&count))?;
    // SAFETY: the contract of `readv` or `writev`.
    unsafe {
        let list = core::slice::from_raw_parts(list, count as usize);
        // With no bytes these do nothing, while our `sendmsg` would send an empty datagram.
        only_if(list.iter().any(|buffer| buffer.iov_len > 0))?;
        stream(if direction == In { "readv" } else { "writev" }, direction, fd, list)
    }
}

unsafe fn receive_from(
    name: &'static str,
    fd: c_int,
    buffer: iovec,
    flags: c_int,
    sender: Option<(*mut sockaddr, &mut socklen_t)>,
) -> Option<isize> {
    on_descriptor(name, fd, |call| {
        let mut message = io::message(&buffer, 1);
        if let Some((address, size)) = &sender {
            (message.msg_name, message.msg_namelen) = (address.cast(), **size);
        }
        // SAFETY: the contract of `recvfrom`.
        let received = unsafe { io::receive(call, &mut message, flags) }?;
        if let Some((_, size)) = sender {
            *size = message.msg_namelen;
        }
        Ok(received)
    })
}

unsafe fn send_message(
    name: &'static str,
    fd: c_int,
    message: *const msghdr,
    flags: c_int,
) -> Option<isize> {
    // With `MSG_DONTWAIT`, a TCP Fast Open send would start connecting and fail with `EINPROGRESS`.
    // So a helper thread makes the blocking call.
    let connects = flags & (libc::MSG_FASTOPEN | libc::MSG_DONTWAIT) == libc::MSG_FASTOPEN;
    // SAFETY: the contract of `sendmsg`, which is safe on any thread.
    on_descriptor(name, fd, |call| unsafe {
        match connects && call.blocks() {
            true => io::on_helper(call, Out, |fd| checked(libc::sendmsg(fd, message, flags))),
            false => io::send(call, message, flags),
        }
    })
}

/// Transfers messages until `one`, which returns a length and whether to go on, says to stop. As in
/// Linux, an error is returned only if no message was transferred.
fn batch(
    call: &Call<'_>,
    list: &mut [mmsghdr],
    mut one: impl FnMut(&mut msghdr) -> Result<(usize, bool)>,
) -> Result<usize> {
    for (done, message) in list.iter_mut().enumerate() {
        let (length, go_on) = match one(&mut message.msg_hdr) {
            Ok(outcome) => outcome,
            Err(error) => return if done == 0 { Err(error) } else { Ok(done) },
        };
        message.msg_len = length as c_uint;
        if !go_on {
            return Ok(done + 1);
        }
        call.finish_part();
    }
    Ok(list.len())
}

/// As in Linux, `limit` is checked only after each message, so it does not end a wait.
unsafe fn receive_many<T: Time>(
    call: &Call<'_>,
    list: &mut [mmsghdr],
    mut flags: c_int,
    limit: Duration,
    mut timeout: Option<&mut T>,
) -> Result<usize> {
    let end = call.cx().now() + limit;
    batch(call, list, |message| {
        // SAFETY: the contract of `recvmmsg`.
        let length = unsafe { io::receive(call, message, flags & !libc::MSG_WAITFORONE) }?;
        if flags & libc::MSG_WAITFORONE != 0 {
            flags |= libc::MSG_DONTWAIT;
        }
        let left = end - call.cx().now();
        if let Some(timeout) = &mut timeout {
            **timeout = T::new(left);
        }
        Ok((length, !left.is_zero() && message.msg_flags & libc::MSG_OOB == 0))
    })
}

unsafe fn send_many(call: &Call<'_>, list: &mut [mmsghdr], flags: c_int) -> Result<usize> {
    // SAFETY: the contract of `sendmmsg`.
    batch(call, list, |message| unsafe {
        let length = io::send(call, message, flags)?;
        Ok((length, length == io::total_length(message)))
    })
}
