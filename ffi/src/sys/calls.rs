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

/// Whether `fd` is standard output or standard error.
pub fn is_standard_output(fd: c_int) -> bool {
    matches!(fd, libc::STDOUT_FILENO | libc::STDERR_FILENO)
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
