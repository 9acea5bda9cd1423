//! The calls that are the same on every Unix.

#![allow(unsafe_code)]

use spin::Once;

use crate::base::{Error, Result};

#[inline]
pub(crate) fn page_size() -> usize {
    static SIZE: Once<usize> = Once::new();
    // SAFETY: `sysconf` has no requirements.
    *SIZE.call_once(|| unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize)
}

pub(super) fn errno() -> i32 {
    errno::errno().0
}

/// Whether it worked: splitting a merged mapping can exceed the limit on their number.
///
/// # Safety
/// The range came from `reserve`, and is not used again if this succeeds.
pub(crate) unsafe fn release(start: *mut u8, length: usize) -> bool {
    // SAFETY: as the caller promises.
    unsafe { libc::munmap(start.cast(), length) == 0 }
}

/// Makes any access to the range fault. That splits its mapping.
///
/// # Safety
/// The range is mapped and unused.
pub(super) unsafe fn plain_guard(start: *mut u8, length: usize) -> Result<()> {
    // SAFETY: as the caller promises.
    match unsafe { libc::mprotect(start.cast(), length, libc::PROT_NONE) } {
        0 => Ok(()),
        _ if cfg!(target_os = "linux") && errno() == libc::ENOMEM => Err(Error::TooManyMappings),
        _ => Err(Error::from_errno(errno())),
    }
}

/// Has every `fork` call `before`, and then `after` in both processes.
///
/// # Safety
/// `after` may be called after `before`, on the same thread.
pub(crate) unsafe fn around_fork(
    before: extern "C" fn(),
    after: unsafe extern "C" fn(),
) -> Result<()> {
    // SAFETY: as the caller promises.
    match unsafe { libc::pthread_atfork(Some(before), Some(after), Some(after)) } {
        0 => Ok(()),
        code => Err(Error::from_errno(code)),
    }
}

/// Safe in a signal handler.
pub(crate) fn write_to_stderr(text: &str) {
    // SAFETY: the buffer is valid.
    unsafe { libc::write(libc::STDERR_FILENO, text.as_ptr().cast(), text.len()) };
}

/// Safe in a signal handler.
pub(crate) fn abort() -> ! {
    // SAFETY: it has no requirements.
    unsafe { libc::abort() }
}
