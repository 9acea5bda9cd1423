//! `accept` and `connect`, neither of which has a flag for not blocking.

#![allow(unsafe_code)]

use core::ffi::c_int;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use core::time::Duration;

use libc::{sockaddr, socklen_t};

use crate::io::call::{Backoff, Call, Direction};
use crate::status::{Errno, Result};
use crate::sys::{self, AGAIN, Semantics, checked, flags, option, readiness};

/// The one thread that has accepted; zero for none, and `SEVERAL` for more.
static ACCEPTOR: AtomicUsize = AtomicUsize::new(0);
const SEVERAL: usize = 1;

/// Records that the calling thread accepts connections.
pub fn note_accept() {
    // SAFETY: takes nothing.
    let thread = unsafe { libc::pthread_self() } as usize;
    if ACCEPTOR.compare_exchange(0, thread, Relaxed, Relaxed).is_err_and(|other| other != thread) {
        ACCEPTOR.store(SEVERAL, Relaxed);
    }
}

/// Whether another thread or process might take the connection between our `poll` and our `accept`,
/// which would then block the thread.
fn may_share_listener(call: &Call<'_>) -> bool {
    // Without the hook we never see `listen`, so the C API cannot tell.
    let inherited = call.semantics == Semantics::Hooked && !sys::has_listened(call.fd());
    inherited || sys::has_forked() || ACCEPTOR.load(Relaxed) == SEVERAL
}

/// Linux picks the new descriptor's number before it waits, so `EMFILE` comes at once.
fn check_free_number(fd: c_int) -> Result {
    // SAFETY: these take no pointer, and only the new duplicate is closed.
    unsafe {
        let spare = checked(libc::fcntl(fd, libc::F_DUPFD_CLOEXEC, 0))?;
        libc::close(spare as c_int);
    }
    Ok(())
}

/// A blocking `accept4`.
///
/// # Safety
/// As for `accept4`.
pub unsafe fn accept(
    call: &Call<'_>,
    address: *mut sockaddr,
    length: *mut socklen_t,
    options: c_int,
) -> Result<c_int> {
    let real = |fd| {
        // SAFETY: as the caller promises.
        checked(unsafe { libc::accept4(fd, address, length, options) }).map(|new| new as c_int)
    };
    // A call that is bound to fail must do so at once, not after a wait.
    if options & !(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK) != 0
        || option::SO_ACCEPTCONN.get(call.fd()) != Ok(1)
    {
        return real(call.fd());
    }
    note_accept();
    call.retry(Direction::In, |fd| {
        if fd >= 0 && readiness(fd, libc::POLLIN) == 0 && call.blocks() {
            return if call.has_waited() {
                Err(AGAIN)
            } else {
                check_free_number(fd).and(Err(AGAIN))
            };
        }
        if !may_share_listener(call) || flags(fd)? & libc::O_NONBLOCK != 0 {
            return real(fd);
        }
        // `O_NONBLOCK` would also apply to the others who share the listener, and make their calls
        // fail. So a helper thread makes the call that may block, one at a time for each listener.
        if !call.is_first_for_file(Direction::In)? {
            return Err(AGAIN);
        }
        call.set_restarts(call.socket_timeout(Direction::In) == Duration::MAX);
        // SAFETY: the call is safe on any thread.
        unsafe { call.offload_call(|| real(call.fd())) }
    })
}

/// If the connection attempt has failed or been shut down, returns its error and resets the socket,
/// as a blocking `connect` does. Calling `connect` to find out could start a new attempt.
fn take_failure(fd: c_int) -> Result {
    let has_ended = readiness(fd, 0) & libc::POLLHUP != 0;
    let code @ 1.. = (if has_ended { option::SO_ERROR.get(fd)? } else { 0 }) else {
        return Ok(());
    };
    let nowhere = sockaddr { sa_family: libc::AF_UNSPEC as _, sa_data: [0; 14] };
    // SAFETY: the address has that size.
    unsafe { libc::connect(fd, &nowhere, size_of::<sockaddr>() as socklen_t) };
    Err(Errno(code))
}

/// A blocking `connect`.
///
/// # Safety
/// As for `connect`.
pub unsafe fn connect(call: &Call<'_>, address: *const sockaddr, length: socklen_t) -> Result {
    // SAFETY: as the caller promises. The flags are put back before any other code runs.
    let attempt = |fd| unsafe {
        let flags = flags(fd)?;
        sys::ignoring_changes(|| {
            libc::fcntl(fd, libc::F_SETFL, flags | libc::O_NONBLOCK);
            let result = checked(libc::connect(fd, address, length)).map(drop);
            libc::fcntl(fd, libc::F_SETFL, flags);
            result
        })
    };
    let is_datagram = option::SO_TYPE.get(call.fd()) == Ok(libc::SOCK_DGRAM);
    if is_datagram || (call.semantics == Semantics::Hooked && !call.blocks()) {
        // SAFETY: as the caller promises.
        return checked(unsafe { libc::connect(call.fd(), address, length) }).map(drop);
    }
    match attempt(call.fd()) {
        // Once it is writable, a second `connect` reports the outcome and leaves the socket in the
        // state that a blocking call would.
        Err(pending @ Errno(libc::EINPROGRESS | libc::EALREADY)) => call
            .when_ready(Direction::Out, |fd| match take_failure(fd).and_then(|()| attempt(fd)) {
                Err(Errno(libc::EALREADY)) => Err(AGAIN),
                Err(Errno(libc::EISCONN)) => Ok(()),
                result => result,
            })
            .map_err(|error| if error == AGAIN { pending } else { error }),
        // The listener's backlog is full. `poll` has no event for that on a Unix socket, so retry.
        Err(AGAIN) if call.is_on_unix_socket() => {
            let mut backoff = Backoff::default();
            loop {
                call.wait(Direction::Out, Some(backoff.next(call.cx())))?;
                match attempt(call.fd()) {
                    Err(AGAIN) => {}
                    result => return result,
                }
            }
        }
        result => result,
    }
}
