//! The hooks, from Rust.

#![allow(unsafe_code)]

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use cokern::{Error, Kernel};
use cokern_epoll::Epoll;
use cokern_hook::with_hooks;

#[test]
fn std_parks_only_after_the_opt_in() {
    let mut kernel = Kernel::new(Epoll::new().unwrap());
    let (mut near, mut far) = UnixStream::pair().unwrap();
    let reader = kernel.spawn(move |cx| {
        near.set_read_timeout(Some(Duration::from_millis(20))).unwrap();
        let unhooked = near.read(&mut [0; 9]).map_err(|error| error.kind());
        near.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
        // SAFETY: a socket's read uses no thread-local and no lock.
        (unhooked, unsafe { with_hooks(cx, || near.read(&mut [0; 9]).unwrap()) })
    });
    kernel.spawn(move |_| far.write_all(b"hello").unwrap()).unwrap().detach();
    assert_eq!(kernel.join(reader.unwrap()).unwrap(), (Err(std::io::ErrorKind::WouldBlock), Ok(5)));
    // SAFETY: the closure does nothing.
    assert_eq!(unsafe { with_hooks(kernel.cx(), || ()) }, Err(Error::WrongContext));
}

#[test]
fn a_timeout_ends_a_hooked_call() {
    let outcome = cokern_epoll::run(|cx| {
        cx.timeout(Duration::from_millis(10), || {
            // SAFETY: `pause` uses no thread-local and no lock.
            let paused = unsafe { with_hooks(cx, || (libc::pause(), *libc::__errno_location())) }?;
            assert_eq!(paused, (-1, libc::ECANCELED));
            Err::<(), _>(Error::Cancelled)
        })
    });
    assert_eq!(outcome.unwrap(), Err(Error::TimedOut));
}
