//! `readable` and `writable` in a select, and the calls that do not wait.

use std::cell::Cell;
use std::io::{ErrorKind, Read};
use std::rc::Rc;

use cokern::net::{Direction, Shutdown, Socket, TcpStream, UdpSocket};
use cokern::{Cx, Error, Kernel, Poller, Result, channel, select};
use cokern_mock::Simulation;
#[cfg(unix)]
use cokern_os::unix::{UnixDatagram, UnixListener, UnixStream};
#[cfg(unix)]
use cokern_os::{FdExt, PipeReader, pipe};

use crate::harness::{
    MOMENT, PATIENCE, Scratch, assert_idle, bytes, connect, fill, listen, pair, read_after_reset,
    run,
};

suite! {
    portable one_task_serves_a_socket_and_a_channel,
    portable a_socket_is_readable_exactly_while_it_has_data,
    portable a_full_socket_is_writable_once_its_peer_reads,
    portable an_end_a_reset_or_a_close_ends_the_wait,
    portable bytes_that_a_read_exact_kept_are_readable,
    portable a_select_waits_for_another_tasks_read,
    portable selects_wait_for_another_tasks_write,
    portable every_select_on_a_socket_is_woken,
    portable a_select_that_gives_up_takes_nothing,
    portable a_listener_is_readable_while_a_connection_waits,
    portable each_datagram_makes_its_socket_readable,
    like_linux a_refused_datagram_makes_its_sender_readable,
    portable nonblocking_reads_leave_writes_blocking_and_can_be_cancelled,
    real data_that_came_in_time_beats_the_deadline_on_a_busy_core,
    real urgent_data_neither_is_read_nor_keeps_the_kernel_busy,
    real a_busy_channel_does_not_starve_a_socket,
    unix a_select_that_cannot_wait_sees_what_no_poll_has,
    real a_select_that_is_not_ready_leaves_the_kernel_idle,
    unix unix_sockets_and_pipes_are_selected_too,
    linux a_select_hears_that_its_unix_peer_has_stopped_reading,
    native a_stored_file_is_ready_and_refuses_a_try,
    unix tries_need_no_task_and_a_select_needs_the_sockets_kernel(poller),
}

fn readable(cx: &Cx, socket: &impl AsRef<Socket>) -> Result<()> {
    select! { cx; () = readable(socket) => () }
}

fn writable(cx: &Cx, socket: &impl AsRef<Socket>) -> Result<()> {
    select! { cx; () = writable(socket) => () }
}

/// Whether it becomes readable within a moment. `otherwise` would bypass the cached readiness.
fn is_readable(cx: &Cx, socket: &impl AsRef<Socket>) -> bool {
    let end = cx.now() + MOMENT;
    select! { cx; () = readable(socket) => true, () = deadline(end) => false }.unwrap()
}

fn is_writable(cx: &Cx, socket: &impl AsRef<Socket>) -> bool {
    let end = cx.now() + MOMENT;
    select! { cx; () = writable(socket) => true, () = deadline(end) => false }.unwrap()
}

/// Checks that `wait` blocks until `action`, and no longer.
#[track_caller]
fn assert_ends(cx: &Cx, wait: impl FnOnce(&Cx) -> Result<()>, action: impl FnOnce()) {
    cx.scope(|scope| {
        let waiter = scope.spawn(wait).unwrap();
        cx.sleep(MOMENT).unwrap();
        assert!(!waiter.is_finished());
        action();
        assert_eq!(waiter.join(cx).unwrap(), Ok(()));
    });
}

fn one_task_serves_a_socket_and_a_channel(cx: &Cx) {
    let ((near, far), (room, messages)) = (pair(cx), channel::bounded(1));
    let near = Rc::new(near);
    far.set_nodelay(true).unwrap();
    let server = cx.spawn(move |cx| {
        let (mut read, mut buffer) = (Vec::<u8>::new(), [0; 7]);
        loop {
            select! { cx;
                () = readable(&near) => match near.try_read(&mut buffer).unwrap() {
                    0 => return read,
                    count => read.extend(&buffer[..count]),
                },
                message = recv(&messages) => near.write_all(&[message.unwrap()]).unwrap(),
            }
            .unwrap();
        }
    });
    for round in 0..50 {
        far.write_all(&bytes(0, round * 20..round * 20 + 20)).unwrap();
        room.send(cx, round as u8).unwrap();
        let mut reply = [0];
        assert_eq!((far.read(&mut reply), reply), (Ok(1), [round as u8]));
    }
    drop(far);
    assert_eq!(server.unwrap().join(cx).unwrap(), bytes(0, 0..1000));
}

fn a_socket_is_readable_exactly_while_it_has_data(cx: &Cx) {
    let (near, far) = pair(cx);
    for read in [TcpStream::try_read, TcpStream::read] {
        assert!(!is_readable(cx, &near));
        assert_eq!(near.try_read(&mut [0]), Err(Error::WouldBlock));
        assert_ends(cx, |cx| readable(cx, &near), || far.write_all(b"abc").unwrap());
        // Each read fills its buffer, so none shows whether more is left.
        for expected in *b"abc" {
            readable(cx, &near).and(readable(cx, &near)).unwrap();
            let mut byte = [0];
            assert_eq!((read(&near, &mut byte), byte), (Ok(1), [expected]));
        }
        assert!(!is_readable(cx, &near));
    }
}

fn a_full_socket_is_writable_once_its_peer_reads(cx: &Cx) {
    let (near, far) = pair(cx);
    writable(cx, &near).unwrap();
    let mut total = 0;
    while is_writable(cx, &near) || cx.sleep(MOMENT * 30).is_ok() && is_writable(cx, &near) {
        total += near.try_write(&[0; 1 << 16]).unwrap();
    }
    while let Ok(count) = near.try_write(&[0; 1 << 16]) {
        total += count;
    }
    assert_eq!(near.try_write(&[0; 1 << 16]), Err(Error::WouldBlock));
    assert_ends(cx, |cx| writable(cx, &near), || far.read_exact(&mut vec![0; total]).unwrap());
    assert_eq!(near.try_write(b"x"), Ok(1));
}

fn an_end_a_reset_or_a_close_ends_the_wait(cx: &Cx) {
    let check = |end: fn(&TcpStream, TcpStream) -> Option<TcpStream>, expected| {
        let ((near, far), mut _kept) = (pair(cx), None);
        assert_ends(cx, |cx| readable(cx, &near), || _kept = end(&near, far));
        assert_eq!(near.try_read(&mut [0]), expected);
        assert!(is_readable(cx, &near));
    };
    check(|_, _| None, Ok(0));
    check(|near, far| near.shutdown(Shutdown::Read).ok().and(Some(far)), Ok(0));
    check(|_, far| far.set_reset_on_close(true).ok().and(None), read_after_reset(cx));
    let close = |near: &TcpStream, far| {
        near.close();
        Some(far)
    };
    check(close, Err(Error::Closed));

    // The end of the stream comes with the last bytes, and a short read takes those.
    let (near, far) = pair(cx);
    assert!(!is_readable(cx, &near));
    far.write_all(b"x").unwrap();
    drop(far);
    for expected in [1, 0] {
        assert_eq!(readable(cx, &near).and_then(|()| near.try_read(&mut [0; 8])), Ok(expected));
    }

    let (near, _far) = pair(cx);
    fill(cx, |data| near.write(data));
    assert_ends(cx, |cx| writable(cx, &near), || near.close());
}

fn bytes_that_a_read_exact_kept_are_readable(cx: &Cx) {
    let (near, far) = pair(cx);
    // On Linux the bytes are gone before a poll can report them.
    assert_ends(
        cx,
        |cx| readable(cx, &near),
        || {
            far.write_all(b"a").unwrap();
            while !near.as_ref().is_cut(Direction::Read) {
                let read = cx.timeout(MOMENT / 1000, || near.read_exact(&mut [0; 2]));
                assert_eq!(read, Err(Error::TimedOut));
            }
        },
    );
    let mut buffer = [0; 2];
    assert_eq!((near.try_read(&mut buffer), buffer), (Ok(1), *b"a\0"));
    assert!(!is_readable(cx, &near));
}

fn a_select_waits_for_another_tasks_read(cx: &Cx) {
    let (near, far) = pair(cx);
    cx.scope(|scope| {
        let reader = scope.spawn(|_| near.read_exact(&mut [0; 2])).unwrap();
        cx.sleep(MOMENT).unwrap();
        let selector = scope.spawn(|cx| readable(cx, &near)).unwrap();
        cx.sleep(MOMENT).unwrap();
        let queued = scope.spawn(|_| near.read_exact(&mut [0])).unwrap();
        far.write_all(b"a").unwrap();
        assert_eq!(near.try_read(&mut [0]), Err(Error::WouldBlock));
        cx.sleep(MOMENT).and(far.write_all(b"bc")).unwrap();
        reader.join(cx).unwrap().and(queued.join(cx).unwrap()).unwrap();
        cx.sleep(MOMENT).unwrap();
        assert!(!selector.is_finished());
        far.write_all(b"d").and(selector.join(cx).unwrap()).unwrap();
    });
    let mut byte = [0];
    assert_eq!((near.try_read(&mut byte), byte), (Ok(1), *b"d"));
}

fn selects_wait_for_another_tasks_write(cx: &Cx) {
    let (near, far) = pair(cx);
    let (full, long) = (fill(cx, |data| near.write(data)), vec![0; 1 << 20]);
    cx.scope(|scope| {
        scope.spawn(|_| near.write_all(&long).unwrap()).unwrap().detach();
        cx.sleep(MOMENT).unwrap();
        for _ in 0..2 {
            let write = |cx: &Cx| loop {
                match writable(cx, &near).and_then(|()| near.try_write(&[1])) {
                    Err(Error::WouldBlock) => {}
                    written => return assert_eq!(written, Ok(1)),
                }
            };
            scope.spawn(write).unwrap().detach();
        }
        let mut all = vec![9; full + long.len() + 2];
        far.read_exact(&mut all).unwrap();
        assert_eq!(all[all.len() - 3..], [0, 1, 1]);
    });
}

fn every_select_on_a_socket_is_woken(cx: &Cx) {
    let (near, far) = pair(cx);
    let wait = |cx: &Cx| readable(cx, &near);
    assert_ends(cx, wait, || assert_ends(cx, wait, || far.write_all(b"x").unwrap()));
}

fn a_select_that_gives_up_takes_nothing(cx: &Cx) {
    let (near, far) = pair(cx);
    assert_eq!(cx.timeout(MOMENT, || readable(cx, &near)), Err(Error::TimedOut));
    cx.scope(|scope| {
        let waiter = scope.spawn(|cx| readable(cx, &near)).unwrap();
        cx.sleep(MOMENT).unwrap();
        waiter.cancel();
        assert_eq!(waiter.join(cx).unwrap(), Err(Error::Cancelled));
    });
    assert_eq!(far.write_all(b"x").and_then(|()| near.read(&mut [0; 2])), Ok(1));
}

fn a_listener_is_readable_while_a_connection_waits(cx: &Cx) {
    let (listener, mut clients) = (listen(cx), Vec::new());
    assert_eq!(listener.try_accept().err(), Some(Error::WouldBlock));
    assert_ends(
        cx,
        |cx| readable(cx, &listener),
        || clients.extend([0, 1].map(|_| connect(cx, &listener))),
    );
    assert_eq!(Ok(listener.accept().unwrap().1), clients[0].local_addr());
    readable(cx, &listener).unwrap();
    assert_eq!(Ok(listener.try_accept().unwrap().1), clients[1].local_addr());
    assert!(!is_readable(cx, &listener));
}

fn each_datagram_makes_its_socket_readable(cx: &Cx) {
    let [near, far] = [0, 1].map(|_| UdpSocket::bind(cx, "127.0.0.1:0").unwrap());
    let (to, from) = (near.local_addr().unwrap(), far.local_addr().unwrap());
    assert_eq!(near.try_recv(&mut [0]), Err(Error::WouldBlock));
    writable(cx, &far).and(far.connect(to)).unwrap();
    let send = || assert_eq!((far.try_send_to(b"", to), far.try_send(b"")), (Ok(0), Ok(0)));
    assert_ends(cx, |cx| readable(cx, &near), send);
    for _ in 0..2 {
        assert_eq!(readable(cx, &near).and_then(|()| near.try_recv_from(&mut [0])), Ok((0, from)));
    }
    assert!(!is_readable(cx, &near));
}

fn a_refused_datagram_makes_its_sender_readable(cx: &Cx) {
    let [near, far] = [0, 1].map(|_| UdpSocket::bind(cx, "127.0.0.1:0").unwrap());
    far.connect(near.local_addr().unwrap()).unwrap();
    near.close();
    assert_ends(cx, |cx| readable(cx, &far), || _ = far.try_send(b"x").unwrap());
    assert_eq!(far.try_recv(&mut [0]), Err(Error::ConnectionRefused));
    assert!(!is_readable(cx, &far));
}

fn nonblocking_reads_leave_writes_blocking_and_can_be_cancelled(cx: &Cx) {
    let (near, far) = pair(cx);
    near.set_read_nonblocking(true);
    assert_eq!(Read::read(&mut &near, &mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
    fill(cx, |data| near.write(data));
    far.write_all(b"x").and(readable(cx, &near)).unwrap();
    assert_eq!(Read::read(&mut &near, &mut [0; 2]).unwrap(), 1);
    cx.scope(|scope| {
        let late = scope
            .spawn(|cx| cx.sleep(PATIENCE).or_else(|_| near.read(&mut [0]).map(drop)))
            .unwrap();
        late.cancel();
        assert_eq!(late.join(cx).unwrap(), Err(Error::Cancelled));
    });
    near.set_read_nonblocking(false);
    assert_eq!(cx.timeout(MOMENT, || near.read(&mut [0])), Err(Error::TimedOut));
}

fn data_that_came_in_time_beats_the_deadline_on_a_busy_core(cx: &Cx) {
    let (near, far) = pair(cx);
    let mut rounds_in_time = 0;
    while rounds_in_time < 16 {
        cx.scope(|scope| {
            let start = cx.now();
            let waiter = scope.spawn(|cx| is_readable(cx, &near)).unwrap();
            cx.yield_now().unwrap();
            far.write_all(b"x").unwrap();
            let in_time = cx.now() < start + MOMENT;
            std::thread::sleep(MOMENT * 2);
            assert!(waiter.join(cx).unwrap() || !in_time);
            rounds_in_time += u32::from(in_time);
        });
        near.read_exact(&mut [0]).unwrap();
    }
}

fn urgent_data_neither_is_read_nor_keeps_the_kernel_busy(cx: &Cx) {
    for selects in [false, true] {
        let (near, far) = pair(cx);
        let sender = socket2::Socket::from(cokern_os::FdExt::try_clone_fd(&far).unwrap());
        let reader = cx.spawn(move |cx| {
            let mut bytes = [0; 8];
            let ready = if selects { readable(cx, &near) } else { Ok(()) };
            ready.and_then(|()| near.read(&mut bytes)).map(|count| bytes[..count].to_vec())
        });
        cx.sleep(MOMENT).unwrap();
        sender.send_out_of_band(b"!").unwrap();
        assert_idle(cx);
        far.write_all(b"x").unwrap();
        assert_eq!(reader.unwrap().join(cx).unwrap().unwrap(), b"x");
    }
}

fn a_busy_channel_does_not_starve_a_socket(cx: &Cx) {
    let ((near, far), (sender, receiver)) = (pair(cx), channel::bounded(1));
    for round in 0.. {
        if round == 10 {
            far.try_write(b"x").unwrap();
        }
        sender.try_send(()).unwrap();
        select! { cx; () = readable(&near) => break, _ = recv(&receiver) => () }.unwrap();
    }
    assert_eq!(near.try_read(&mut [0]), Ok(1));
}

#[cfg(unix)]
fn a_select_that_cannot_wait_sees_what_no_poll_has(cx: &Cx) {
    let (near, far) = UnixStream::pair(cx).unwrap();
    let look = || select! { cx; () = readable(&near) => true, () = otherwise() => false };
    assert_eq!((look(), far.try_write(b"x"), look()), (Ok(false), Ok(1), Ok(true)));
}

fn a_select_that_is_not_ready_leaves_the_kernel_idle(cx: &Cx) {
    let ((near, far), rounds) = (pair(cx), Cell::new(0));
    cx.scope(|scope| {
        let reader = |cx: &Cx| {
            while readable(cx, &near).and_then(|()| near.try_read(&mut [0])) != Ok(0) {
                rounds.update(|rounds| rounds + 1);
            }
        };
        scope.spawn(reader).unwrap().detach();
        far.write_all(b"x").unwrap();
        assert_idle(cx);
        far.close();
    });
    assert_eq!(rounds.get(), 1);
}

#[cfg(unix)]
fn unix_sockets_and_pipes_are_selected_too(cx: &Cx) {
    let path = Scratch::new();
    let (listener, mut far) = (UnixListener::bind(cx, &path.0).unwrap(), None);
    assert_eq!(listener.try_accept().err(), Some(Error::WouldBlock));
    assert_ends(cx, |cx| readable(cx, &listener), || far = UnixStream::connect(cx, &path.0).ok());
    let (near, far) = (listener.try_accept().unwrap().0, far.unwrap());
    assert_ends(cx, |cx| readable(cx, &near), || _ = far.try_write(b"x").unwrap());
    assert_eq!((near.try_read(&mut [0; 2]), is_readable(cx, &near)), (Ok(1), false));

    let (near, far) = UnixDatagram::pair(cx).unwrap();
    assert_ends(cx, |cx| readable(cx, &near), || _ = far.try_send(b"x").unwrap());
    assert_eq!((near.try_recv(&mut [0; 2]), is_readable(cx, &near)), (Ok(1), false));

    let (reader, writer) = pipe(cx).unwrap();
    assert_eq!(reader.try_read(&mut [0]), Err(Error::WouldBlock));
    assert_ends(cx, |cx| readable(cx, &reader), || while writer.try_write(&[0; 4096]).is_ok() {});
    assert_ends(
        cx,
        |cx| writable(cx, &writer),
        || while reader.try_read(&mut [0; 4096]).is_ok() {},
    );
    assert_ends(cx, |cx| readable(cx, &reader), || writer.close());
    assert_eq!(reader.try_read(&mut [0]), Ok(0));
}

#[cfg(unix)]
fn a_select_hears_that_its_unix_peer_has_stopped_reading(cx: &Cx) {
    let (near, far) = UnixStream::pair(cx).unwrap();
    while near.try_write(&[0; 4096]).is_ok() {}
    assert_ends(cx, |cx| writable(cx, &near), || far.shutdown(Shutdown::Read).unwrap());
    assert_eq!(near.try_write(b"x"), Err(Error::BrokenPipe));
}

#[cfg(unix)]
fn a_stored_file_is_ready_and_refuses_a_try(cx: &Cx) {
    let file = std::fs::File::open(std::env::current_exe().unwrap()).unwrap();
    let reader = PipeReader::from_fd(cx, file).unwrap();
    readable(cx, &reader).unwrap();
    assert_eq!(
        (reader.try_read(&mut [0]), reader.read(&mut [0])),
        (Err(Error::Unsupported), Ok(1))
    );
}

#[cfg(unix)]
fn tries_need_no_task_and_a_select_needs_the_sockets_kernel<P: Poller + 'static>(
    poller: fn() -> P,
) {
    let mut kernel = Kernel::new(poller());
    let task = kernel.spawn(|cx| UnixStream::pair(cx).unwrap()).unwrap();
    let (near, far) = kernel.join(task).unwrap();
    assert_eq!(near.try_read(&mut [0]), Err(Error::WouldBlock));
    assert_eq!((far.try_write(b"x"), near.try_read(&mut [0])), (Ok(1), Ok(1)));
    run(poller, move |cx| assert_eq!(readable(cx, &near), Err(Error::WrongContext)));
}

#[test]
#[should_panic = "deadlock"]
fn the_simulator_reports_a_select_that_nothing_can_end() {
    let wait = |cx: &Cx| readable(cx, &listen(cx)).unwrap();
    Simulation::new().runs(1).check(|sim| sim.join(sim.host("host", wait)));
}
