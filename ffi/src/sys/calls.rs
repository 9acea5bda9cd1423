//! Safe wrappers for system calls that never block.

#![allow(unsafe_code)]

use core::ffi::{c_int, c_short, c_void};

use crate::status::{Errno, Result};

/// The failure of a call that would have had to wait.
pub const AGAIN: Errno = Errno(libc::EAGAIN);

/// The result of a libc call that returns -1 and sets `errno`.
pub fn checked<T: TryInto<usize>>(result: T) -> Result<usize> {
    // SAFETY: libc's pointer is valid on this thread.
    result.try_into().map_err(|_| Errno(unsafe { *libc::__errno_location() }))
}

/// The `iovec` for one buffer.
pub fn buffer(start: *const c_void, length: usize) -> libc::iovec {
    libc::iovec { iov_base: start.cast_mut(), iov_len: length }
}

/// A type that `getsockopt` can fill in.
///
/// # Safety
/// Every bit pattern is a valid value, and Linux counts the length of each of `NAMES` in bytes.
pub unsafe trait OptionValue {
    /// Options of this type.
    const NAMES: &[c_int];
}

// SAFETY: a number, as each of these is.
unsafe impl OptionValue for c_int {
    const NAMES: &[c_int] = &[
        libc::SO_ACCEPTCONN,
        libc::SO_DOMAIN,
        libc::SO_ERROR,
        libc::SO_PROTOCOL,
        libc::SO_RCVLOWAT,
        libc::SO_TYPE,
    ];
}

// SAFETY: two numbers, as each of these is.
unsafe impl OptionValue for libc::timeval {
    const NAMES: &[c_int] = &[libc::SO_RCVTIMEO, libc::SO_SNDTIMEO];
}

// SAFETY: two numbers, as this is.
unsafe impl OptionValue for libc::linger {
    const NAMES: &[c_int] = &[libc::SO_LINGER];
}

/// Reads a socket-level option. It panics unless that is among `T`'s.
pub fn option<T: OptionValue>(fd: c_int, name: c_int) -> Result<T> {
    assert!(T::NAMES.contains(&name), "socket option {name} has another type");
    let (mut value, mut size) =
        (core::mem::MaybeUninit::<T>::zeroed(), size_of::<T>() as libc::socklen_t);
    // SAFETY: Linux writes at most `size` bytes, and every bit pattern is a valid `T`.
    unsafe {
        checked(libc::getsockopt(
            fd,
            libc::SOL_SOCKET,
            name,
            value.as_mut_ptr().cast(),
            &mut size,
        ))?;
        Ok(value.assume_init())
    }
}

/// Whether `fd` is standard output or standard error.
pub fn is_standard_output(fd: c_int) -> bool {
    matches!(fd, libc::STDOUT_FILENO | libc::STDERR_FILENO)
}

/// Whether the last close of `fd` would wait for its data to be sent.
pub fn lingers(fd: c_int) -> bool {
    option::<libc::linger>(fd, libc::SO_LINGER)
        .is_ok_and(|linger| linger.l_onoff != 0 && linger.l_linger != 0)
}

/// Whether `fd` is a Unix socket.
pub fn is_unix(fd: c_int) -> bool {
    option(fd, libc::SO_DOMAIN) == Ok(libc::AF_UNIX)
}

/// The bytes that wait to be read from `fd`.
pub(crate) fn queued(fd: c_int) -> Result<usize> {
    let mut count: c_int = 0;
    // SAFETY: the request writes one `int`.
    checked(unsafe { libc::ioctl(fd, libc::FIONREAD, &mut count) }).map(|_| count as usize)
}

/// Which of `events`, errors and hang-ups `fd` has right now.
pub fn readiness(fd: c_int, events: c_short) -> c_short {
    let mut entry = libc::pollfd { fd, events, revents: 0 };
    // SAFETY: one valid entry.
    unsafe { libc::poll(&mut entry, 1, 0) };
    entry.revents
}

/// The status flags of `fd`.
pub fn flags(fd: c_int) -> Result<c_int> {
    // SAFETY: takes no pointer.
    checked(unsafe { libc::fcntl(fd, libc::F_GETFL) }).map(|flags| flags as c_int)
}

/// The `S_IFMT` bits of `fd`.
pub fn kind(fd: c_int) -> Result<libc::mode_t> {
    describe(fd).map(|file| file.st_mode & libc::S_IFMT)
}

/// Which file a descriptor stands for, as far as `fstat` can tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct FileId {
    inode: libc::ino64_t,
    device: libc::dev_t,
    /// It is a socket or a pipe. Eventfds and the like all have one inode, as do all opens of a device.
    pub(crate) is_unique: bool,
}

pub(crate) fn identify(fd: c_int) -> Result<FileId> {
    let file = describe(fd)?;
    let is_unique = matches!(file.st_mode & libc::S_IFMT, libc::S_IFSOCK | libc::S_IFIFO);
    Ok(FileId { inode: file.st_ino, device: file.st_dev, is_unique })
}

/// What `fstat` says of `fd`.
pub(crate) fn describe(fd: c_int) -> Result<libc::stat64> {
    let mut description = core::mem::MaybeUninit::uninit();
    // SAFETY: a call that succeeds fills it.
    unsafe {
        checked(libc::fstat64(fd, description.as_mut_ptr())).map(|_| description.assume_init())
    }
}
