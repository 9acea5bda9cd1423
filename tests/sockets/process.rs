//! What concerns the whole process: forks, signals, limits, sandboxes and the allocator.

use std::fs::File;
use std::io::{IoSlice, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;

use cokern::net::{Shutdown, TcpListener, TcpStream, UdpSocket};
use cokern::poller::Interest;
use cokern::{Budget, Cx, Error, Failure, Kernel};
use cokern_os::unix::UnixStream;
use cokern_os::{FdExt, pipe, wait_fd};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::harness::{LinuxPoller, MOMENT, connect, listen, open_descriptors, pair, run};

/// Runs `child` in a fork, and waits for it to succeed.
pub(crate) fn in_child(child: impl FnOnce()) {
    assert_eq!(status_of_fork(child), 0);
}

pub(crate) fn status_of_fork(child: impl FnOnce()) -> i32 {
    let mut status = 0;
    // SAFETY: the test is alone in its process, and the child never returns from here.
    unsafe {
        match libc::fork() {
            0 => libc::_exit(catch_unwind(AssertUnwindSafe(child)).is_err().into()),
            pid => while libc::waitpid(pid, &mut status, 0) != pid {},
        }
    }
    status
}

suite! {
    native a_forked_child_gets_errors_and_the_parent_loses_nothing(poller),
    native a_child_forked_by_a_task_cannot_take_the_parents_data(poller),
    native no_write_raises_sigpipe(poller),
    native a_poller_leaves_the_numbers_of_closed_standard_streams_free(poller),
    native running_out_of_descriptors_loses_no_connection(poller),
    linux steady_input_and_output_allocate_nothing,
}

fn a_poller_leaves_the_numbers_of_closed_standard_streams_free<P: LinuxPoller>(poller: fn() -> P) {
    in_child(|| {
        // SAFETY: these take no pointer, and nothing in the child uses the streams.
        unsafe {
            (0..3).for_each(|fd| _ = libc::close(fd));
            let _poller = poller();
            assert!((0..3).all(|fd| libc::fcntl(fd, libc::F_GETFD) == -1));
        }
    });
}

fn a_forked_child_gets_errors_and_the_parent_loses_nothing<P: LinuxPoller>(poller: fn() -> P) {
    let mut kernel = Kernel::new(poller());
    let task = kernel.spawn(pair).unwrap();
    let (near, far) = kernel.join(task).unwrap();
    let (near, mut far) = (Rc::new(near), far.into_std().unwrap());
    let (shared, watched) = (Rc::clone(&near), near.try_clone_fd().unwrap());
    let reader = kernel.spawn(move |_| shared.read(&mut [0])).unwrap();
    let watcher = kernel.spawn(move |cx| wait_fd(cx, watched, Interest::PRIORITY)).unwrap();
    let sleeper = kernel.spawn(|cx| cx.sleep(MOMENT * 20)).unwrap();
    while kernel.step(Budget::default()).unwrap().has_ready() {}

    let mut kernel = Some(kernel);
    in_child(|| {
        let mut kernel = kernel.take().unwrap();
        assert_eq!(kernel.step(Budget::default()), Err(Error::Forked));
        assert_eq!(near.shutdown(Shutdown::Both), Err(Error::Forked));
        assert_eq!(TcpListener::bind(kernel.cx(), "127.0.0.1:0").unwrap_err(), Error::Forked);
        near.close();
        drop(kernel);
        run(poller, |cx| drop(pair(cx)));
    });

    let mut kernel = kernel.unwrap();
    far.write_all(b"x").unwrap();
    assert_eq!(kernel.join(reader).unwrap(), Ok(1));
    rustix::net::send(&far, b"!", rustix::net::SendFlags::OOB).unwrap();
    assert_eq!(kernel.join(watcher).unwrap(), Ok(Interest::PRIORITY));
    assert_eq!(kernel.join(sleeper).unwrap(), Ok(()));
}

fn a_child_forked_by_a_task_cannot_take_the_parents_data<P: LinuxPoller>(poller: fn() -> P) {
    run(poller, |cx| {
        let (near, far) = pair(cx);
        far.write_all(b"x").and(cx.sleep(MOMENT)).unwrap();
        let socket: &cokern::net::Socket = near.as_ref();
        let wait = cokern::kernel::Wait::new("read");
        // Without the checkpoint, which might give way to the loop, where the child would stop.
        let read = || socket.control(|sockets, cx, id| sockets.recv(cx, id, &mut [0], &wait));
        in_child(|| assert_eq!(read(), Err(Error::Forked)));
        assert_eq!(read(), Ok(1));
    });
}

fn no_write_raises_sigpipe<P: LinuxPoller>(poller: fn() -> P) {
    // SAFETY: it installs no handler. From here on the signal would end the process.
    let restore_default = || unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
    restore_default();
    run(poller, |cx| {
        let (mut pipe, mut unix, mut tcp) =
            (pipe(cx).unwrap().1, UnixStream::pair(cx).unwrap().0, pair(cx).0);
        tcp.shutdown(Shutdown::Write).unwrap();
        for writer in [&mut pipe as &mut dyn Write, &mut unix, &mut tcp] {
            for written in [writer.write(b"x"), writer.write_vectored(&[IoSlice::new(b"x")])] {
                assert_eq!(written.unwrap_err().raw_os_error(), Some(libc::EPIPE));
            }
        }
    });
    assert_eq!(restore_default(), libc::SIG_DFL);
    let status = std::fs::read_to_string("/proc/thread-self/status").unwrap();
    assert!(status.contains("SigBlk:\t0000000000000000"), "{status}");
}

fn running_out_of_descriptors_loses_no_connection<P: LinuxPoller>(poller: fn() -> P) {
    let before = open_descriptors();
    run(poller, |cx| {
        let listener = listen(cx);
        let client = connect(cx, &listener);
        setrlimit(Resource::Nofile, Rlimit { current: Some(64), ..getrlimit(Resource::Nofile) })
            .unwrap();
        let hoard: Vec<_> = std::iter::from_fn(|| File::open("/dev/null").ok()).collect();
        let exhausted = Error::Os(libc::EMFILE);
        assert_eq!(listener.accept().unwrap_err(), exhausted);
        assert_eq!(TcpStream::connect(cx, listener.local_addr().unwrap()).unwrap_err(), exhausted);
        drop(hoard);
        assert_eq!(Ok(listener.accept().unwrap().1), client.local_addr());
    });
    assert_eq!(open_descriptors(), before);
}

fn steady_input_and_output_allocate_nothing(cx: &Cx) {
    let (listener, udp) = (listen(cx), UdpSocket::bind(cx, "127.0.0.1:0").unwrap());
    udp.connect(udp.local_addr().unwrap()).unwrap();
    let round = || {
        cx.scope(|scope| {
            let server = scope.spawn(|_| {
                let (stream, _) = listener.accept()?;
                stream.read_exact(&mut [0; 2]).and(udp.recv(&mut [0])).and(stream.write_all(b"c"))
            });
            let client = cx.yield_now().map(|()| connect(cx, &listener)).unwrap();
            assert_eq!(cx.timeout(MOMENT / 100, || client.read(&mut [0])), Err(Error::TimedOut));
            client.write_all(b"ab").and(udp.send(b"x")).and(client.read_exact(&mut [0])).unwrap();
            server.unwrap().join(cx).unwrap().unwrap();
        });
    };
    let allocations =
        |rounds| allocation_counter::measure(|| (0..rounds).for_each(|_| round())).count_total;
    assert!(allocations(50) > 0, "the tables have to grow at first");
    assert_eq!(allocations(200), 0);
}

/// Makes system call `call` fail with `errno` on this thread, as a container's policy would.
fn deny(call: libc::c_long, errno: i32) {
    let step = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ, 1, call as u32),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ERRNO | errno as u32),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    // SAFETY: the program outlives the call, which copies it.
    unsafe {
        assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1_usize, 0_usize, 0_usize, 0_usize), 0);
        assert_eq!(libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, 0, &program), 0);
    }
}

#[test]
fn a_forbidden_io_uring_points_to_epoll() {
    let denials = [
        (libc::SYS_io_uring_setup, libc::EPERM),
        (libc::SYS_io_uring_setup, libc::ENOSYS),
        (libc::SYS_io_uring_enter, libc::EPERM),
    ];
    for (call, errno) in denials {
        let sandboxed = std::thread::spawn(move || {
            deny(call, errno);
            let failure = cokern_uring::run(|_| ()).unwrap_err();
            assert!(matches!(failure, Failure::Error(Error::NoIoUring)), "{failure}");
            assert!(failure.to_string().contains("use the epoll backend"));
            assert_eq!(cokern_epoll::run(|_| 7).unwrap(), 7);
        });
        sandboxed.join().unwrap();
    }
    for entries in [0, 32_769] {
        assert_eq!(cokern_uring::Uring::with_entries(entries).unwrap_err(), Error::InvalidInput);
    }
}
