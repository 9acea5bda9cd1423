//! What a kernel does affects no other process, thread or task.

use std::io::{ErrorKind, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use cokern::net::{TcpListener, UdpSocket};
use cokern::poller::Interest;
use cokern::{Budget, Cx, Error, Kernel, Poller};
use cokern_os::unix::{UnixDatagram, UnixStream};
use cokern_os::{FdExt, PipeReader, PipeWriter, wait_fd};
use rustix::fs::{Mode, OFlags, fcntl_getfl, fcntl_setfl, open};
use rustix::net::sockopt;
use rustix::pty::{OpenptFlags, openpt, unlockpt};

use crate::harness::{MOMENT, PATIENCE, Scratch, bytes, fill, pair, run};

suite! {
    native a_shared_pipe_fifo_or_terminal_stays_blocking_and_blocks_only_its_task,
    native a_reader_that_loses_the_input_to_another_can_give_up,
    native a_writer_to_a_terminal_that_nobody_reads_can_give_up,
    native a_write_that_a_terminal_has_no_room_for_is_not_counted,
    native a_terminal_that_is_set_to_time_out_reads_nothing,
    native a_shared_socket_stays_blocking_and_blocks_only_its_task,
    linux a_lingering_close_stops_no_task,
    linux a_foreign_descriptor_is_closed_as_soon_as_its_wait_is_over,
    linux a_dual_stack_socket_sets_the_ttl_of_both_versions,
    linux a_dropped_kernel_interrupts_no_later_call(poller),
    linux a_kernel_that_is_dropped_in_a_panic_frees_its_port(poller),
    linux the_ports_of_a_killed_process_are_free_at_once(poller),
}

fn is_blocking(fd: impl AsFd) -> bool {
    !fcntl_getfl(fd).unwrap().contains(OFlags::NONBLOCK)
}

/// Both ends of a FIFO, blocking.
fn fifo() -> (OwnedFd, OwnedFd) {
    let path = Scratch::fifo();
    let reader = open(&path.0, OFlags::RDONLY | OFlags::NONBLOCK, Mode::empty()).unwrap();
    fcntl_setfl(&reader, OFlags::empty()).unwrap();
    (reader, open(&path.0, OFlags::WRONLY, Mode::empty()).unwrap())
}

/// A terminal's master, and its other end in raw mode.
fn terminal() -> (OwnedFd, OwnedFd) {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY;
    let master = openpt(flags).unwrap();
    unlockpt(&master).unwrap();
    let name = rustix::pty::ptsname(&master, Vec::new()).unwrap();
    let other = open(name, OFlags::RDWR | OFlags::NOCTTY, Mode::empty()).unwrap();
    let mut mode = rustix::termios::tcgetattr(&other).unwrap();
    mode.make_raw();
    rustix::termios::tcsetattr(&other, rustix::termios::OptionalActions::Now, &mode).unwrap();
    (master, other)
}

fn a_shared_pipe_fifo_or_terminal_stays_blocking_and_blocks_only_its_task(cx: &Cx) {
    for (out, into) in [rustix::pipe::pipe().unwrap(), fifo(), terminal()] {
        let reader = PipeReader::from_fd(cx, out.try_clone().unwrap()).unwrap();
        let writer = PipeWriter::from_fd(cx, into.try_clone().unwrap()).unwrap();
        assert_eq!(cx.timeout(MOMENT, || reader.read(&mut [0])), Err(Error::TimedOut));
        // More than any of them holds, so both sides have to wait.
        let (sent, mut received) = (bytes(0, 0..300_000), vec![0; 300_000]);
        cx.scope(|scope| {
            scope.spawn(|_| writer.write_all(&sent).unwrap()).unwrap().detach();
            cx.sleep(MOMENT).and(reader.read_exact(&mut received)).unwrap();
        });
        assert!(sent == received && is_blocking(&out) && is_blocking(&into));
    }
}

fn a_reader_that_loses_the_input_to_another_can_give_up(cx: &Cx) {
    let (master, other) = terminal();
    for (out, into) in [fifo(), terminal(), (other, master)] {
        let readers = [(); 2].map(|()| PipeReader::from_fd(cx, out.try_clone().unwrap()).unwrap());
        let read = |reader: &PipeReader| cx.timeout(MOMENT * 20, || reader.read(&mut [0]));
        let counts = cx.scope(|scope| {
            let tasks =
                readers.each_ref().map(|reader| scope.spawn(move |_| read(reader)).unwrap());
            cx.sleep(MOMENT).unwrap();
            rustix::io::write(&into, b"x").unwrap();
            tasks.map(|task| task.join(cx).unwrap())
        });
        assert!(counts.contains(&Err(Error::TimedOut)), "{counts:?}");
        // Whichever call gets the next byte, even one that was given up, it is not lost.
        rustix::io::write(&into, b"y").unwrap();
        let later = readers.iter().chain(&readers).map(read);
        assert_eq!(counts.into_iter().chain(later).flatten().sum::<usize>(), 2);
    }
}

fn a_writer_to_a_terminal_that_nobody_reads_can_give_up(cx: &Cx) {
    let (master, other) = terminal();
    for (out, into) in [terminal(), (other, master)] {
        let writer = PipeWriter::from_fd(cx, into).unwrap();
        writer.set_write_timeout(Some(MOMENT * 5)).unwrap();
        let mut total = 0;
        while let Ok(count) = writer.write(&bytes(0, total..total + 1_001)) {
            total += count;
        }
        let mut received = vec![0; total];
        PipeReader::from_fd(cx, out).unwrap().read_exact(&mut received).unwrap();
        assert!(total > 0 && received == bytes(0, 0..total));
    }
}

fn a_write_that_a_terminal_has_no_room_for_is_not_counted(cx: &Cx) {
    let (master, _unread) = terminal();
    let writer = PipeWriter::from_fd(cx, master).unwrap();
    let written = cx.timeout(MOMENT * 30, || writer.write_all(&[b'x'; 1 << 16]));
    assert_eq!(written, Err(cokern::Error::TimedOut));
}

fn a_terminal_that_is_set_to_time_out_reads_nothing(cx: &Cx) {
    use rustix::termios::{OptionalActions, SpecialCodeIndex, tcgetattr, tcsetattr};
    let (master, other) = terminal();
    let mut mode = tcgetattr(&other).unwrap();
    mode.special_codes[SpecialCodeIndex::VMIN] = 0;
    mode.special_codes[SpecialCodeIndex::VTIME] = 1;
    tcsetattr(&other, OptionalActions::Now, &mode).unwrap();
    let [master, other] = [master, other].map(|fd| PipeReader::from_fd(cx, fd).unwrap());
    let read = |end: &PipeReader, limit| cx.timeout(limit, || end.read(&mut [0]));
    assert_eq!(read(&other, PATIENCE), Ok(0));
    assert_eq!(read(&master, Duration::from_millis(200)), Err(Error::TimedOut));
}

fn a_shared_socket_stays_blocking_and_blocks_only_its_task(cx: &Cx) {
    let (near, _far) = std::os::unix::net::UnixStream::pair().unwrap();
    let stream = UnixStream::from_std(cx, near.try_clone().unwrap()).unwrap();
    let (local, _remote) = std::os::unix::net::UnixDatagram::pair().unwrap();
    let datagrams = UnixDatagram::from_std(cx, local.try_clone().unwrap()).unwrap();
    let plain = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
    let udp = UdpSocket::from_std(cx, plain.try_clone().unwrap()).unwrap();
    type Reader<'a> = &'a dyn Fn(&mut [u8]) -> cokern::Result<usize>;
    let reads: [Reader<'_>; 4] = [
        &|room| stream.read(room),
        &|room| stream.peek(room),
        &|room| datagrams.recv(room),
        &|room| udp.recv(room),
    ];
    for read in reads {
        assert_eq!(cx.timeout(MOMENT, || read(&mut [0])), Err(Error::TimedOut));
    }
    assert!(
        fill(cx, |piece| stream.write(piece)) > 0 && fill(cx, |piece| datagrams.send(piece)) > 0
    );
    assert!(is_blocking(near) && is_blocking(local) && is_blocking(plain));
}

fn a_lingering_close_stops_no_task(cx: &Cx) {
    let (near, far) = pair(cx);
    // Were the close to wait here, it would give up at this limit.
    sockopt::set_socket_linger(near.try_clone_fd().unwrap(), Some(Duration::from_secs(20)))
        .unwrap();
    let (total, start) = (fill(cx, |piece| near.write(piece)), cx.now());
    drop(near);
    assert!(cx.now() - start < Duration::from_secs(20));
    assert_eq!(std::io::copy(&mut &far, &mut std::io::sink()).unwrap(), total as u64);
}

fn a_foreign_descriptor_is_closed_as_soon_as_its_wait_is_over(cx: &Cx) {
    let (near, far) = std::os::unix::net::UnixStream::pair().unwrap();
    assert_eq!(cx.timeout(MOMENT, || wait_fd(cx, &near, Interest::READABLE)), Err(Error::TimedOut));
    drop(near);
    far.set_nonblocking(true).unwrap();
    assert_eq!((&far).read(&mut [0]).unwrap(), 0);
}

fn a_dual_stack_socket_sets_the_ttl_of_both_versions(cx: &Cx) {
    let socket = UdpSocket::bind(cx, "[::]:0").unwrap();
    socket
        .set_ttl(7)
        .and(socket.set_multicast_ttl(8))
        .and(socket.set_multicast_loop(false))
        .unwrap();
    assert_eq!((socket.ttl(), socket.multicast_ttl()), (Ok(7), Ok(8)));
    // `std` reads the settings for IPv4.
    let plain = socket.into_std().unwrap();
    let settings = (
        plain.ttl().unwrap(),
        plain.multicast_ttl_v4().unwrap(),
        plain.multicast_loop_v4().unwrap(),
    );
    assert_eq!(settings, (7, 8, false));
}

fn a_dropped_kernel_interrupts_no_later_call<P: Poller + 'static>(poller: fn() -> P) {
    let (mut near, _far) = std::os::unix::net::UnixStream::pair().unwrap();
    near.set_read_timeout(Some(MOMENT * 10)).unwrap();
    for _ in 0..5 {
        run(poller, |cx| drop(pair(cx)));
        assert_eq!(near.read(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
    }
}

fn a_kernel_that_is_dropped_in_a_panic_frees_its_port<P: Poller + 'static>(poller: fn() -> P) {
    let mut kernel = Kernel::new(poller());
    let listener = TcpListener::bind(kernel.cx(), "127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    kernel.spawn(move |_| listener.accept().map(drop)).unwrap().detach();
    kernel.step(Budget::default()).unwrap();
    catch_unwind(AssertUnwindSafe(move || panic!("{:?}", { kernel }))).unwrap_err();
    std::net::TcpListener::bind(address).unwrap();
}

fn the_ports_of_a_killed_process_are_free_at_once<P: Poller + 'static>(poller: fn() -> P) {
    for _ in 0..10 {
        let (tcp, udp) = (
            std::net::TcpListener::bind("127.0.0.1:0").unwrap(),
            std::net::UdpSocket::bind("127.0.0.1:0").unwrap(),
        );
        let (tcp_at, udp_at) = (tcp.local_addr().unwrap(), udp.local_addr().unwrap());
        // The parent's copies go with the closure.
        let serve = move |cx: &Cx| {
            let (tcp, udp) =
                (TcpListener::from_std(cx, tcp).unwrap(), UdpSocket::from_std(cx, udp).unwrap());
            let _waits =
                (cx.spawn(move |_| tcp.accept().map(drop)), cx.spawn(move |_| udp.recv(&mut [0])));
            cx.sleep(MOMENT).unwrap();
            // SAFETY: it takes no pointer.
            unsafe { libc::raise(libc::SIGKILL) };
        };
        assert_eq!(crate::process::status_of_fork(move || run(poller, serve)), libc::SIGKILL);
        std::net::TcpListener::bind(tcp_at).and(std::net::UdpSocket::bind(udp_at)).unwrap();
    }
}
