//! Writing to a pipe without raising `SIGPIPE`.

#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::os::fd::BorrowedFd;
use std::ptr;

use rustix::io::Errno;

/// Prepares a descriptor that is not a socket for [`without_sigpipe`]. Apple's systems send the signal to
/// the whole process, so blocking it in one thread is not enough there.
#[cfg_attr(not(target_vendor = "apple"), expect(unused_variables))]
pub(crate) fn prepare_for_writes(fd: BorrowedFd<'_>) {
    #[cfg(target_vendor = "apple")]
    // SAFETY: the request takes an integer. If it fails, the descriptor cannot raise the signal.
    unsafe {
        libc::fcntl(std::os::fd::AsRawFd::as_raw_fd(&fd), libc::F_SETNOSIGPIPE, 1);
    }
}

/// Makes a write to something other than a socket, and discards the `SIGPIPE` that it may raise.
pub(crate) fn without_sigpipe(
    write: impl FnOnce() -> Result<usize, Errno>,
) -> Result<usize, Errno> {
    let [mut sigpipe, mut mask, mut pending] = [MaybeUninit::<libc::sigset_t>::zeroed(); 3];
    let (sigpipe, mask, pending) = (sigpipe.as_mut_ptr(), mask.as_mut_ptr(), pending.as_mut_ptr());
    // SAFETY: the sets are initialised, and outlive the calls.
    unsafe {
        libc::sigaddset(sigpipe, libc::SIGPIPE);
        libc::pthread_sigmask(libc::SIG_BLOCK, sigpipe, mask);
        // If the program has blocked `SIGPIPE` and one is pending already, leave it pending.
        let was_pending = libc::sigismember(mask, libc::SIGPIPE) == 1
            && libc::sigpending(pending) == 0
            && libc::sigismember(pending, libc::SIGPIPE) == 1;
        let written = write();
        if written == Err(Errno::PIPE) && !was_pending {
            #[cfg(linux_calls)]
            libc::sigtimedwait(sigpipe, ptr::null_mut(), &std::mem::zeroed());
            // Not every system has that call. An ignored signal may not be pending.
            #[cfg(not(linux_calls))]
            if libc::sigpending(pending) == 0 && libc::sigismember(pending, libc::SIGPIPE) == 1 {
                libc::sigwait(sigpipe, &mut 0);
            }
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, mask, ptr::null_mut());
        written
    }
}
