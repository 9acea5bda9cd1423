//! Waiting on any descriptor, while others duplicate and close it.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;

use cokern::net::TcpStream;
use cokern::poller::{Interest, Source};
use cokern::{Cx, Error, Poller};
use cokern_os::{FdExt, wait_fd};

use crate::harness::{MOMENT, assert_idle, pair, run};
use crate::process::in_child;

suite! {
    linux files_are_ready_at_once,
    linux a_file_never_has_urgent_data,
    linux a_number_that_is_no_descriptor_is_refused,
    linux a_duplicate_of_a_closed_socket_brings_no_events,
    linux a_socket_that_was_given_away_brings_no_events,
    linux a_closed_socket_that_a_child_still_has_brings_no_events,
    native a_descriptor_closed_under_a_watch_does_not_wake_its_successor(poller),
    linux one_of_our_sockets_can_be_watched_by_its_number,
}

fn files_are_ready_at_once(cx: &Cx) {
    for path in [std::env::current_exe().unwrap(), "/dev/null".into()] {
        for way in [Interest::READABLE, Interest::WRITABLE] {
            assert_eq!(wait_fd(cx, File::open(&path).unwrap(), way), Ok(way));
        }
    }
}

fn a_file_never_has_urgent_data(cx: &Cx) {
    let wait = || wait_fd(cx, File::open("/dev/null")?, Interest::PRIORITY);
    assert_eq!(cx.timeout(MOMENT, wait), Err(Error::TimedOut));
}

fn a_number_that_is_no_descriptor_is_refused(cx: &Cx) {
    for number in [i32::MAX as u64, 1 << 32, u64::MAX] {
        assert_eq!(cx.wait(Source(number), Interest::READABLE), Err(Error::Os(libc::EBADF)));
    }
}

fn a_duplicate_of_a_closed_socket_brings_no_events(cx: &Cx) {
    let (near, far) = registered_pair(cx);
    let duplicate = near.try_clone_fd().unwrap();
    drop(near);
    assert_unnoticed(cx, far);
    assert_eq!(wait_fd(cx, duplicate, Interest::READABLE), Ok(Interest::READABLE));
}

fn a_socket_that_was_given_away_brings_no_events(cx: &Cx) {
    let (near, far) = registered_pair(cx);
    let _given = near.into_fd().unwrap();
    assert_unnoticed(cx, far);
}

fn a_closed_socket_that_a_child_still_has_brings_no_events(cx: &Cx) {
    let (near, far) = registered_pair(cx);
    let (mut held, holder) = UnixStream::pair().unwrap();
    let mut holder = Some(holder);
    // The second child outlives the first, and keeps what it inherited until `holder` is dropped.
    in_child(|| {
        drop(holder.take());
        // SAFETY: this process has one thread, and both leave through `in_child`.
        if unsafe { libc::fork() } == 0 {
            assert_eq!(held.read(&mut [0]).unwrap(), 0);
        }
    });
    drop(near);
    assert_unnoticed(cx, far);
}

/// Two connected sockets, of which the first has had to wait, and so is registered.
fn registered_pair(cx: &Cx) -> (TcpStream, TcpStream) {
    let (near, far) = pair(cx);
    assert_eq!(cx.timeout(MOMENT, || near.read(&mut [0])), Err(Error::TimedOut));
    (near, far)
}

/// Checks that what `far` sends does not wake the kernel.
fn assert_unnoticed(cx: &Cx, far: TcpStream) {
    far.set_nodelay(true).unwrap();
    let mut far = far.into_std().unwrap();
    let (polls, successor) = (cx.counters().polls, pair(cx));
    let sender = std::thread::spawn(move || {
        (0..100)
            .for_each(|_| far.write_all(b"x").map(|()| std::thread::sleep(MOMENT / 10)).unwrap());
    });
    assert_eq!(cx.timeout(MOMENT * 20, || successor.0.read(&mut [0])), Err(Error::TimedOut));
    assert!(cx.counters().polls - polls < 20);
    sender.join().unwrap();
}

fn a_descriptor_closed_under_a_watch_does_not_wake_its_successor<P: Poller + 'static>(
    poller: fn() -> P,
) {
    run(poller, |cx| {
        let (original, mut far) = UnixStream::pair().unwrap();
        let (number, _duplicate) = (original.as_raw_fd(), original.try_clone().unwrap());
        let stale = cx.spawn(move |cx| cx.wait(Source(number as u64), Interest::READABLE)).unwrap();
        cx.sleep(MOMENT).unwrap();
        drop(original);
        stale.cancel();
        assert_eq!(stale.join(cx).unwrap(), Err(Error::Cancelled));

        let (successor, mut its_far) = UnixStream::pair().unwrap();
        assert_eq!(successor.as_raw_fd(), number);
        let waiter = cx.spawn(move |cx| wait_fd(cx, successor, Interest::READABLE)).unwrap();
        cx.sleep(MOMENT).map(|()| far.write_all(b"x")).unwrap().unwrap();
        assert_idle(cx);
        assert!(!waiter.is_finished());
        its_far.write_all(b"x").unwrap();
        assert_eq!(waiter.join(cx).unwrap(), Ok(Interest::READABLE));
    });
}

fn one_of_our_sockets_can_be_watched_by_its_number(cx: &Cx) {
    let (near, far) = pair(cx);
    let (source, probe): (_, OwnedFd) =
        (Source(near.raw_fd().unwrap() as u64), near.try_clone_fd().unwrap());
    // The watch comes before the socket's own first wait, and then after it.
    for _ in 0..2 {
        cx.scope(|scope| {
            let watcher = scope.spawn(|cx| {
                while rustix::io::ioctl_fionread(&probe) == Ok(0) {
                    cx.wait(source, Interest::READABLE).unwrap();
                }
            });
            let peeker = scope.spawn(|_| near.peek(&mut [0])).unwrap();
            assert_idle(cx);
            far.write_all(b"x").unwrap();
            watcher.unwrap().join(cx).unwrap();
            assert_eq!(peeker.join(cx).unwrap(), Ok(1));
        });
        assert_eq!(near.read(&mut [0; 2]), Ok(1));
    }
    let watcher = cx.spawn(move |cx| cx.wait(source, Interest::READABLE)).unwrap();
    cx.sleep(MOMENT).map(|()| near.close()).unwrap();
    assert!(watcher.join(cx).unwrap().is_ok());
}
