//! `accept` and `connect`, neither of which has a flag for not blocking.

#![allow(unsafe_code)]

use core::cell::RefCell;
use core::ffi::c_int;
use core::mem::ManuallyDrop;
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use libc::{sockaddr, socklen_t};

use crate::io::call::{Backoff, Call, Direction};
use crate::status::{Errno, Result};
use crate::sys::{self, AGAIN, Semantics, checked, flags, option, readiness};

static LISTENED: AtomicBool = AtomicBool::new(false);
/// The one thread that has accepted; zero for none, and `SEVERAL` for more.
static ACCEPTOR: AtomicUsize = AtomicUsize::new(0);
const SEVERAL: usize = 1;

thread_local! {
    /// The listeners on which a helper thread is accepting for a task of this thread.
    /// With no destructor, exit handlers can use it. It holds no memory while it is empty.
    static OFFLOADED: ManuallyDrop<RefCell<Vec<c_int>>> = const { ManuallyDrop::new(RefCell::new(Vec::new())) };
}

/// Hears that this process has made a listener of its own.
pub fn note_listen() {
    LISTENED.store(true, Relaxed);
}

/// Hears that the calling thread accepts connections.
pub fn note_accept() {
    // SAFETY: takes nothing.
    let thread = unsafe { libc::pthread_self() } as usize;
    if ACCEPTOR.compare_exchange(0, thread, Relaxed, Relaxed).is_err_and(|other| other != thread) {
        ACCEPTOR.store(SEVERAL, Relaxed);
    }
}

/// Whether another thread or process might take a connection between our look and our `accept`.
fn may_share_listener(call: &Call<'_>) -> bool {
    // Only the hook hears of `listen`.
    let inherited = call.semantics == Semantics::Hooked && !LISTENED.load(Relaxed);
    inherited || sys::has_forked() || ACCEPTOR.load(Relaxed) == SEVERAL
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
    if options & !(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK) != 0
        || option(call.fd(), libc::SO_ACCEPTCONN) != Ok(1)
    {
        return real(call.fd());
    }
    note_accept();
    call.when_ready(Direction::In, |fd| {
        if !may_share_listener(call) || flags(fd)? & libc::O_NONBLOCK != 0 {
            return real(fd);
        }
        // Setting `O_NONBLOCK` would make the rivals' calls fail, so a helper runs the risk.
        if OFFLOADED.with(|listeners| listeners.borrow().contains(&fd)) {
            return Err(AGAIN);
        }
        OFFLOADED.with(|listeners| listeners.borrow_mut().push(fd));
        // SAFETY: the call is safe on any thread.
        let accepted = unsafe { call.offload(|| real(call.fd())) };
        OFFLOADED.with(|listeners| {
            let mut listeners = listeners.borrow_mut();
            listeners.retain(|&other| other != fd);
            listeners.shrink_to_fit();
        });
        accepted?
    })
}

/// Gives the error of a connection that has failed, and readies the socket for another. After a
/// `shutdown`, asking `connect` again would start one.
fn take_failure(fd: c_int) -> Result {
    let has_ended = readiness(fd, 0) & libc::POLLHUP != 0;
    let code @ 1.. = (if has_ended { option(fd, libc::SO_ERROR)? } else { 0 }) else {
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
    let is_datagram = option(call.fd(), libc::SO_TYPE) == Ok(libc::SOCK_DGRAM);
    if is_datagram || (call.semantics == Semantics::Hooked && !call.blocks()) {
        // SAFETY: as the caller promises.
        return checked(unsafe { libc::connect(call.fd(), address, length) }).map(drop);
    }
    match attempt(call.fd()) {
        // Asking again gives the outcome, and leaves the socket as a blocking call does.
        Err(pending @ Errno(libc::EINPROGRESS | libc::EALREADY)) => call
            .when_ready(Direction::Out, |fd| match take_failure(fd).and_then(|()| attempt(fd)) {
                Err(Errno(libc::EALREADY)) => Err(AGAIN),
                Err(Errno(libc::EISCONN)) => Ok(()),
                result => result,
            })
            .map_err(|error| if error == AGAIN { pending } else { error }),
        // Nothing announces room in the backlog of a Unix socket.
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
