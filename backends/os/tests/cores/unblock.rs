use std::net::{Ipv4Addr, SocketAddr};
use std::sync::mpsc;
use std::thread;

use cokern::net::{TcpListener, TcpStream, lookup_host};
use cokern::{Error, Failure, Kernel};
use cokern_mock::Mock;
use cokern_os::{unblock, unblock_scoped};

use crate::support::{LONG, SHORT, run};

#[test]
fn other_tasks_run_while_a_helper_blocks() {
    run(|cx| {
        let (sender, receiver) = mpsc::channel();
        cx.spawn(move |cx| cx.sleep(SHORT).map(|()| sender.send(7))).unwrap().detach();
        let (got, helper) =
            unblock(cx, move || (receiver.recv_timeout(LONG), thread::current().id())).unwrap();
        assert_eq!(got, Ok(7));
        assert_ne!(helper, thread::current().id());
    });
}

#[test]
fn a_panic_continues_in_the_task() {
    let mut kernel = Kernel::new(Mock::new());
    let task = kernel.spawn(|cx| unblock(cx, || panic!("on a helper"))).unwrap();
    assert!(matches!(kernel.join(task), Err(Failure::Panicked(p)) if p.message() == "on a helper"));
}

#[test]
fn a_cancelled_call_returns_at_once_and_its_result_is_dropped() {
    run(|cx| {
        let ((release, released), (result, dropped)) = (mpsc::channel(), mpsc::channel::<()>());
        let (started, has_started) = mpsc::channel();
        let work = move || (started.send(()), released.recv_timeout(LONG), result);
        let task = cx.spawn(move |cx| unblock(cx, work).map(drop)).unwrap();
        unblock(cx, move || has_started.recv()).unwrap().unwrap();
        task.cancel();
        assert_eq!(task.join(cx).unwrap(), Err(Error::Cancelled));
        release.send(()).unwrap();
        assert_eq!(dropped.recv_timeout(LONG), Err(mpsc::RecvTimeoutError::Disconnected));
    });
}

#[test]
fn a_scoped_call_that_has_started_outlasts_cancellation() {
    run(|cx| {
        let ((release, released), (started, has_started)) = (mpsc::channel(), mpsc::channel());
        let task = cx.spawn(move |cx| {
            let mut borrowed = 0;
            let target = &mut borrowed;
            let work = move || started.send(()).map(|()| *target = released.recv().unwrap());
            (unblock_scoped(cx, work), borrowed, unblock_scoped(cx, || unreachable!()))
        });
        let task = task.unwrap();
        unblock(cx, move || has_started.recv()).unwrap().unwrap();
        task.cancel();
        assert_eq!(cx.timeout(SHORT, || task.wait(cx)), Err(Error::TimedOut));
        release.send(9).unwrap();
        assert_eq!(task.join(cx).unwrap(), (Ok(Ok(())), 9, Err::<(), _>(Error::Cancelled)));
    });
}

#[test]
fn outside_a_task_nothing_runs() {
    let kernel = Kernel::new(Mock::new());
    assert_eq!(unblock(kernel.cx(), || ()), Err(Error::WrongContext));
    assert_eq!(unblock_scoped(kernel.cx(), || ()), Err(Error::WrongContext));
}

#[test]
fn a_host_name_resolves_and_connects() {
    run(|cx| {
        let listener = TcpListener::bind(cx, "127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let expected = SocketAddr::from((Ipv4Addr::LOCALHOST, port));
        assert!(lookup_host(cx, ("localhost", port)).unwrap().any(|found| found == expected));
        assert_eq!(TcpStream::connect(cx, ("localhost", port)).unwrap().peer_addr(), Ok(expected));
    });
}

#[test]
fn a_name_that_cannot_exist_is_not_found() {
    run(|cx| {
        // A label this long fits no query, so no name server is asked.
        let name = "x".repeat(100);
        assert_eq!(lookup_host(cx, (name.as_str(), 1)).err(), Some(Error::HostNotFound));
        assert_eq!(lookup_host(cx, ("local\0host", 1)).err(), Some(Error::InvalidAddress));
    });
}

#[cfg(unix)]
#[test]
#[allow(unsafe_code)]
fn the_closure_has_the_callers_signal_mask() {
    // SAFETY: the set is valid.
    let blocks = |signal| unsafe {
        let mut blocked = std::mem::zeroed();
        libc::pthread_sigmask(libc::SIG_BLOCK, std::ptr::null(), &mut blocked);
        libc::sigismember(&blocked, signal) == 1
    };
    run(move |cx| {
        let look = move || [libc::SIGUSR1, libc::SIGSEGV].map(blocks);
        assert_eq!(unblock(cx, look), Ok([false, false]));
        assert_eq!(unblock_scoped(cx, look), Ok([false, false]));
        assert!(!blocks(libc::SIGUSR1));
    });
}
