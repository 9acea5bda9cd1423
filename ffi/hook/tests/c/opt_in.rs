//! The hooks, from Rust.

#![allow(unsafe_code)]

use std::env;
use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::process::Command;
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
    assert_eq!(kernel.join(reader.unwrap()).unwrap(), (Err(io::ErrorKind::WouldBlock), Ok(5)));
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

#[test]
fn a_write_to_standard_error_runs_no_other_task() {
    const NAME: &str = "opt_in::a_write_to_standard_error_runs_no_other_task";
    // It runs again in a process of its own, whose standard error is a pipe that it overfills.
    if env::var_os("COKERN_TEST_CHILD").is_none() {
        let mut child = Command::new(env::current_exe().unwrap());
        let output = child.args(["--exact", NAME]).env("COKERN_TEST_CHILD", "1").output().unwrap();
        return assert!(output.status.success() && output.stderr.len() == 1 << 22);
    }
    let others_ran = cokern_epoll::run(|cx| {
        let other = cx.spawn(|_| ()).unwrap();
        // SAFETY: the write does not park, so no task runs under its lock.
        unsafe { with_hooks(cx, || io::stderr().write_all(&vec![0; 1 << 22]).unwrap()) }.unwrap();
        other.is_finished()
    });
    assert!(!others_ran.unwrap());
}
