//! Waiting for a lock on a file, and for the other end of a FIFO.

#![allow(unsafe_code)]

use core::ffi::{CStr, c_char, c_int};
use core::mem::MaybeUninit;
use core::ptr;

use cokern_ffi::context::inside;
use cokern_ffi::status::{Errno, Result};
use cokern_ffi::sys::checked;
use libc::{AT_FDCWD, EAGAIN, F_LOCK, F_TLOCK, FILE, O_WRONLY, mode_t};

use super::attempt::{Blocking, unless};
use crate::interpose::{errno, hooked, interpose, is_hooked, only_if, or_errno, set_errno};

type Text = *const c_char;

interpose! {
    fn flock(fd: c_int, operation: c_int) -> c_int = |_| {
        only_if(operation & (libc::LOCK_NB | libc::LOCK_UN) == 0)?;
        lock_file(fd, Owner::File, |fd, waits| flock(fd, if waits { operation } else { operation | libc::LOCK_NB }))
    };
    fn lockf(fd: c_int, command: c_int, length: libc::off_t) -> c_int = |_| {
        only_if(command == F_LOCK)?;
        lock_file(fd, Owner::Process, |fd, waits| lockf(fd, if waits { F_LOCK } else { F_TLOCK }, length))
    };
    fn lockf64(fd: c_int, command: c_int, length: libc::off64_t) -> c_int = |_| {
        only_if(command == F_LOCK)?;
        lock_file(fd, Owner::Process, |fd, waits| lockf64(fd, if waits { F_LOCK } else { F_TLOCK }, length))
    };

    // These are variadic, as `fcntl` is.
    fn open, __open(path: Text, flags: c_int, mode: mode_t) -> c_int = |real| open_fifo(AT_FDCWD, path, flags, real);
    fn open64, __open64(path: Text, flags: c_int, mode: mode_t) -> c_int = |real| open_fifo(AT_FDCWD, path, flags, real);
    fn openat(folder: c_int, path: Text, flags: c_int, mode: mode_t) -> c_int = |real| open_fifo(folder, path, flags, real);
    fn openat64(folder: c_int, path: Text, flags: c_int, mode: mode_t) -> c_int = |real| open_fifo(folder, path, flags, real);
    fn __open_2(path: Text, flags: c_int) -> c_int = |real| open_fifo(AT_FDCWD, path, flags, real);
    fn __open64_2(path: Text, flags: c_int) -> c_int = |real| open_fifo(AT_FDCWD, path, flags, real);
    fn __openat_2(folder: c_int, path: Text, flags: c_int) -> c_int = |real| open_fifo(folder, path, flags, real);
    fn __openat64_2(folder: c_int, path: Text, flags: c_int) -> c_int = |real| open_fifo(folder, path, flags, real);
    fn creat(path: Text, mode: mode_t) -> c_int = |real| open_fifo(AT_FDCWD, path, O_WRONLY, real);
    fn creat64(path: Text, mode: mode_t) -> c_int = |real| open_fifo(AT_FDCWD, path, O_WRONLY, real);
    fn fopen(path: Text, mode: Text) -> *mut FILE = |real| open_fifo_stream(path, mode, real);
    fn fopen64(path: Text, mode: Text) -> *mut FILE = |real| open_fifo_stream(path, mode, real);
}

/// What a lock on a file belongs to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Owner {
    File,
    Process,
}

/// `lock` gets the descriptor, and whether to wait. Only a call that really waits lets Linux find a
/// deadlock between processes.
///
/// # Safety
/// `lock` is safe on any thread.
pub(crate) unsafe fn lock_file(
    fd: c_int,
    owner: Owner,
    lock: impl Fn(c_int, bool) -> c_int,
) -> Option<c_int> {
    // To close a duplicate would release all of the process's locks on the file.
    let (held, own) = if owner == Owner::File { (fd, None) } else { (-1, Some(fd)) };
    let lock = |fd, waits| checked(lock(own.unwrap_or(fd), waits));
    // SAFETY: as the caller promises.
    unsafe {
        Blocking { fd: held, ..Blocking::new("file lock") }
            .run(|fd| unless(EAGAIN, lock(fd, false)), |fd| lock(fd, true))
    }
}

/// If `path` is a FIFO whose opening may wait for the other end, a helper calls `open`.
///
/// # Safety
/// The contract of `openat`.
#[inline]
unsafe fn on_fifo<T>(
    folder: c_int,
    path: Text,
    flags: c_int,
    open: impl FnOnce() -> Result<T>,
) -> Option<Result<T>> {
    only_if(flags & (libc::O_RDWR | libc::O_NONBLOCK | libc::O_PATH) == 0 && is_hooked())?;
    let mut file = MaybeUninit::uninit();
    // SAFETY: as the caller promises. A call that succeeds fills `file`.
    only_if(inside(|| unsafe {
        libc::fstatat64(folder, path, file.as_mut_ptr(), 0) == 0
            && file.assume_init_ref().st_mode & libc::S_IFMT == libc::S_IFIFO
    }))?;
    hooked("open", |call| {
        call.set_restarts(true);
        // SAFETY: it is safe on any thread.
        unsafe { call.offload_call(open) }
    })
}

#[inline]
unsafe fn open_fifo(
    folder: c_int,
    path: Text,
    flags: c_int,
    real: impl FnOnce() -> c_int,
) -> Option<c_int> {
    // SAFETY: the contract of `openat`.
    unsafe { on_fifo(folder, path, flags, || checked(real())) }.map(or_errno)
}

#[inline]
unsafe fn open_fifo_stream(
    path: Text,
    mode: Text,
    real: impl FnOnce() -> *mut FILE,
) -> Option<*mut FILE> {
    // SAFETY: the contract of `fopen`.
    unsafe {
        only_if(is_hooked() && !CStr::from_ptr(mode).to_bytes().contains(&b'+'))?;
        let open = || Some(real()).filter(|file| !file.is_null()).ok_or_else(|| Errno(errno()));
        let opened = on_fifo(AT_FDCWD, path, O_WRONLY, open)?;
        Some(opened.inspect_err(|&Errno(code)| set_errno(code)).unwrap_or(ptr::null_mut()))
    }
}
