//! Waits that have no readiness event, and so are retried at growing intervals: for a child
//! process, a file lock, and the other end of a FIFO.

#![allow(unsafe_code)]

use core::ffi::{c_char, c_int};
use core::mem::{MaybeUninit, zeroed};
use std::os::fd::{AsRawFd, FromRawFd, IntoRawFd, OwnedFd};

use cokern_ffi::context::inside;
use cokern_ffi::io::Backoff;
use cokern_ffi::status::{Errno, Result};
use cokern_ffi::sys::{self, AGAIN, checked};
use libc::{AT_FDCWD, O_NONBLOCK, WNOHANG, mode_t, pid_t, rusage};

use crate::interpose::{hooked_on, interpose, is_hooked, only_if, or_errno};

type Path = *const c_char;

interpose! {
    fn wait, __wait(status: *mut c_int) -> pid_t = |_| reap(0, |options| libc::waitpid(-1, status, options));
    fn waitpid, __waitpid(child: pid_t, status: *mut c_int, options: c_int) -> pid_t =
        |_| reap(options, |options| libc::waitpid(child, status, options));
    fn wait3(status: *mut c_int, options: c_int, usage: *mut rusage) -> pid_t =
        |_| reap(options, |options| wait3(status, options, usage));
    fn wait4(child: pid_t, status: *mut c_int, options: c_int, usage: *mut rusage) -> pid_t =
        |_| reap(options, |options| wait4(child, status, options, usage));
    fn waitid(kind: libc::idtype_t, id: libc::id_t, details: *mut libc::siginfo_t, options: c_int) -> c_int = |_| {
        let mut spare = zeroed();
        let details = if details.is_null() { &raw mut spare } else { details };
        let ended = reap(options, |options| if waitid(kind, id, details, options) == 0 { (*details).si_pid() } else { -1 });
        ended.map(|child| child.min(0))
    };

    fn flock(fd: c_int, operation: c_int) -> c_int = |_| {
        only_if(operation & (libc::LOCK_NB | libc::LOCK_UN) == 0)?;
        lock_file(fd, Owner::File, |fd| flock(fd, operation | libc::LOCK_NB))
    };
    fn lockf(fd: c_int, command: c_int, length: libc::off_t) -> c_int =
        |_| only_if(command == libc::F_LOCK).and_then(|()| lock_file(fd, Owner::Process, |fd| lockf(fd, libc::F_TLOCK, length)));
    fn lockf64(fd: c_int, command: c_int, length: libc::off64_t) -> c_int =
        |_| only_if(command == libc::F_LOCK).and_then(|()| lock_file(fd, Owner::Process, |fd| lockf64(fd, libc::F_TLOCK, length)));

    // These are variadic, as `fcntl` is.
    fn open, __open(path: Path, flags: c_int, mode: mode_t) -> c_int = |_| open_fifo(AT_FDCWD, path, flags, |flags| open(path, flags, mode));
    fn open64, __open64(path: Path, flags: c_int, mode: mode_t) -> c_int = |_| open_fifo(AT_FDCWD, path, flags, |flags| open64(path, flags, mode));
    fn openat(folder: c_int, path: Path, flags: c_int, mode: mode_t) -> c_int = |_| open_fifo(folder, path, flags, |flags| openat(folder, path, flags, mode));
    fn openat64(folder: c_int, path: Path, flags: c_int, mode: mode_t) -> c_int = |_| open_fifo(folder, path, flags, |flags| openat64(folder, path, flags, mode));
    fn __open_2(path: Path, flags: c_int) -> c_int = |_| open_fifo(AT_FDCWD, path, flags, |flags| __open_2(path, flags));
    fn __open64_2(path: Path, flags: c_int) -> c_int = |_| open_fifo(AT_FDCWD, path, flags, |flags| __open64_2(path, flags));
    fn __openat_2(folder: c_int, path: Path, flags: c_int) -> c_int = |_| open_fifo(folder, path, flags, |flags| __openat_2(folder, path, flags));
    fn __openat64_2(folder: c_int, path: Path, flags: c_int) -> c_int = |_| open_fifo(folder, path, flags, |flags| __openat64_2(folder, path, flags));
}

// For a 64-bit `time_t`. Their `rusage` has another layout, but we only pass the pointer on.
#[cfg(target_pointer_width = "32")]
interpose! {
    fn __wait3_time64(status: *mut c_int, options: c_int, usage: *mut rusage) -> pid_t =
        |_| reap(options, |options| __wait3_time64(status, options, usage));
    fn __wait4_time64(child: pid_t, status: *mut c_int, options: c_int, usage: *mut rusage) -> pid_t =
        |_| reap(options, |options| __wait4_time64(child, status, options, usage));
}

/// Repeats `attempt`, inside cokern, until it returns a result. It is given `fd`, or its duplicate
/// if `fd` has been closed meanwhile.
fn retry(
    name: &'static str,
    fd: c_int,
    mut attempt: impl FnMut(c_int) -> Result<Option<usize>>,
) -> Option<c_int> {
    let result = hooked_on(name, fd, |call| {
        let mut backoff = Backoff::default();
        call.set_restarts(true);
        let mut paused = Ok(false);
        loop {
            // Try before reporting `EINTR`: the signal may be the `SIGCHLD` of the child that we
            // await.
            if let Some(result) = attempt(call.fd())? {
                return Ok(result);
            }
            paused?;
            paused = call.park(&mut [], backoff.next(call.cx()));
        }
    });
    result.map(or_errno)
}

fn reap(options: c_int, wait: impl Fn(c_int) -> pid_t) -> Option<pid_t> {
    only_if(options & WNOHANG == 0)?;
    retry("wait", -1, |_| {
        checked(wait(options | WNOHANG)).map(|child| (child != 0).then_some(child))
    })
}

/// What a lock on a file belongs to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Owner {
    File,
    Process,
}

/// Repeats `attempt`, which tries to lock a file without waiting, until the lock is free.
pub(crate) fn lock_file(
    fd: c_int,
    owner: Owner,
    attempt: impl Fn(c_int) -> c_int,
) -> Option<c_int> {
    retry("file lock", fd, |held| match checked(attempt(held)) {
        Err(AGAIN) => Ok(None),
        // Linux fails a process's lock with `EBADF` if its descriptor was closed during the wait.
        // Closing our duplicate releases the lock again.
        Ok(_) if owner == Owner::Process && held != fd => Err(Errno(libc::EBADF)),
        result => result.map(Some),
    })
}

/// If `path` is a FIFO whose `open` would wait for the other end, retries a non-blocking `open`
/// instead. Anything else passes through.
///
/// # Safety
/// The contract of `openat`.
unsafe fn open_fifo(
    folder: c_int,
    path: Path,
    flags: c_int,
    open: impl Fn(c_int) -> c_int,
) -> Option<c_int> {
    only_if(is_hooked() && flags & (libc::O_RDWR | O_NONBLOCK | libc::O_PATH) == 0)?;
    let mut file = MaybeUninit::uninit();
    // SAFETY: as the caller promises. A call that succeeds fills `file`.
    only_if(inside(|| unsafe {
        libc::fstatat64(folder, path, file.as_mut_ptr(), 0) == 0
            && file.assume_init_ref().st_mode & libc::S_IFMT == libc::S_IFIFO
    }))?;
    // SAFETY: it gets only a descriptor that has just been opened.
    let own = |fd| unsafe { OwnedFd::from_raw_fd(fd as c_int) };
    // A reading end is kept open between tries, since a writer's `open` waits for one.
    let mut opened = None;
    retry("open", -1, move |_| {
        let end = match opened.take().map_or_else(|| checked(open(flags | O_NONBLOCK)).map(own), Ok)
        {
            Err(Errno(libc::ENXIO)) => return Ok(None),
            end => end?,
        };
        if flags & libc::O_WRONLY == 0 && !has_met_writer(end.as_raw_fd())? {
            opened = Some(end);
            return Ok(None);
        }
        // SAFETY: takes no pointer.
        unsafe { libc::fcntl(end.as_raw_fd(), libc::F_SETFL, flags) };
        Ok(Some(end.into_raw_fd() as usize))
    })
}

/// Whether a FIFO has a writer, or has had one since `fd` was opened.
fn has_met_writer(fd: c_int) -> Result<bool> {
    let (_reader, writer) = std::io::pipe().map_err(cokern::Error::from)?;
    // SAFETY: takes no pointer. `tee` consumes no data, and returns 0 only if there is no writer.
    let copied = unsafe { libc::tee(fd, writer.as_raw_fd(), 1, libc::SPLICE_F_NONBLOCK) };
    Ok(copied != 0 || sys::readiness(fd, 0) != 0)
}
