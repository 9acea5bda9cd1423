//! TCP, as every backend has it.

use std::cell::{Cell, RefCell};
use std::io::{self, BufRead, BufReader, IoSlice, Read, Write};
use std::net::SocketAddr;
use std::time::Duration;

use cokern::net::{Shutdown, TcpListener, TcpStream, lookup_host};
use cokern::{Cx, Error};

use crate::harness::{MOMENT, bytes, connect, fill, listen, pair};

/// An address that refuses, for as long as `listener` holds its port. A port that is merely free
/// would not do: Linux may pick it as the source, and then connects the socket to itself.
fn dead_address(listener: &TcpListener) -> SocketAddr {
    // The BSDs and macOS have only one loopback address of each version.
    let host = if cfg!(target_os = "linux") { "127.0.0.2" } else { "::1" };
    SocketAddr::new(host.parse().unwrap(), listener.local_addr().unwrap().port())
}

suite! {
    portable both_ip_versions_carry_bytes_and_agree_on_addresses,
    portable connect_reports_a_refusal_and_tries_the_next_address,
    portable a_host_name_connects,
    portable bad_addresses_are_refused,
    portable the_standard_traits_work,
    portable empty_buffers_do_not_wait,
    portable one_task_reads_while_another_writes,
    portable a_reader_and_a_writer_each_wake_by_themselves,
    portable readers_are_served_in_turn,
    portable a_reader_that_gives_up_passes_its_turn_on,
    portable long_writes_do_not_interleave,
    portable closing_fails_the_calls_that_wait_and_spares_the_next_socket,
    portable a_stale_id_fails,
    portable a_half_close_leaves_the_other_direction_open,
    portable shutting_down_after_the_peer_has_reaches_it,
    portable shutting_down_wakes_a_reader,
    like_linux closing_with_unread_data_resets_the_peer,
    portable timeouts_leave_a_socket_usable,
    real a_busy_task_starves_neither_a_sleeper_nor_a_reader,
    portable a_dump_names_the_call_and_where_it_was_made,
}

fn both_ip_versions_carry_bytes_and_agree_on_addresses(cx: &Cx) {
    for address in ["127.0.0.1:0", "[::1]:0"] {
        let listener = TcpListener::bind(cx, address).unwrap();
        let (client, (server, peer)) = (connect(cx, &listener), listener.accept().unwrap());
        assert_eq!((client.local_addr(), server.peer_addr()), (Ok(peer), Ok(peer)));
        assert_eq!(client.peer_addr(), listener.local_addr());
        client.write_all(b"ping").unwrap();
        let mut buffer = [0; 4];
        assert_eq!((server.peek(&mut buffer[..1]), buffer[0]), (Ok(1), b'p'));
        server.read_exact(&mut buffer).unwrap();
        assert_eq!(&buffer, b"ping");
    }
}

fn connect_reports_a_refusal_and_tries_the_next_address(cx: &Cx) {
    let listener = listen(cx);
    let dead = dead_address(&listener);
    assert_eq!(TcpStream::connect(cx, dead).unwrap_err(), Error::ConnectionRefused);
    let stream = TcpStream::connect(cx, &[dead, listener.local_addr().unwrap()][..]).unwrap();
    assert_eq!(stream.peer_addr(), listener.local_addr());
}

fn a_host_name_connects(cx: &Cx) {
    let listener = listen(cx);
    let stream = TcpStream::connect(cx, ("localhost", listener.local_addr().unwrap().port()));
    assert_eq!(stream.unwrap().peer_addr(), listener.local_addr());
}

fn bad_addresses_are_refused(cx: &Cx) {
    for text in ["", "127.0.0.1", "127.0.0.1:65536", ":80", "host:port", "a\0b:80"] {
        assert_eq!(lookup_host(cx, text).unwrap_err(), Error::InvalidAddress, "{text:?}");
    }
    assert_eq!(TcpStream::connect(cx, &[][..]).unwrap_err(), Error::InvalidInput);
    let listener = listen(cx);
    assert_eq!(
        TcpListener::bind(cx, listener.local_addr().unwrap()).unwrap_err(),
        Error::AddrInUse
    );
}

fn the_standard_traits_work(cx: &Cx) {
    let (mut client, server) = pair(cx);
    writeln!(client, "one {}", 1).unwrap();
    let parts = ["", "two", "", " 2\n"].map(|part| IoSlice::new(part.as_bytes()));
    let written = client.write_vectored(&parts).unwrap();
    assert!(written > 0);
    client.write_all(&b"two 2\n"[written..]).unwrap();
    client.shutdown(std::net::Shutdown::Write).unwrap();
    let lines: io::Result<Vec<_>> = BufReader::new(&server).lines().collect();
    assert_eq!(lines.unwrap(), ["one 1", "two 2"]);
    assert_eq!(
        Read::read_exact(&mut &server, &mut [0]).unwrap_err().kind(),
        io::ErrorKind::UnexpectedEof
    );
}

fn empty_buffers_do_not_wait(cx: &Cx) {
    let (client, _server) = pair(cx);
    assert_eq!((client.read(&mut []), client.write(&[])), (Ok(0), Ok(0)));
}

fn one_task_reads_while_another_writes(cx: &Cx) {
    let ((client, server), sent) = (pair(cx), bytes(0, 0..300_000));
    cx.scope(|scope| {
        scope
            .spawn(|_| io::copy(&mut &server, &mut &server).map(|_| server.close()))
            .unwrap()
            .detach();
        scope
            .spawn(|_| client.write_all(&sent).and(client.shutdown(Shutdown::Write)))
            .unwrap()
            .detach();
        let mut echoed = Vec::new();
        (&client).read_to_end(&mut echoed).unwrap();
        assert!(echoed == sent);
    });
}

fn a_reader_and_a_writer_each_wake_by_themselves(cx: &Cx) {
    let (near, far) = pair(cx);
    let queued = fill(cx, |piece| near.write(piece));
    cx.scope(|scope| {
        let writer = scope.spawn(|_| near.write_all(&vec![0; queued])).unwrap();
        let reader = scope.spawn(|_| near.read(&mut [0])).unwrap();
        cx.sleep(MOMENT).unwrap();
        far.write_all(b"x").unwrap();
        assert_eq!(reader.join(cx).unwrap(), Ok(1));
        assert!(!writer.is_finished());
        let reader = scope.spawn(|_| near.read(&mut [0])).unwrap();
        far.read_exact(&mut vec![0; queued * 2]).unwrap();
        assert_eq!(writer.join(cx).unwrap(), Ok(()));
        assert!(!reader.is_finished());
        reader.cancel();
    });
}

fn readers_are_served_in_turn(cx: &Cx) {
    let ((near, far), served) = (pair(cx), RefCell::new(Vec::new()));
    cx.scope(|scope| {
        for reader in 0..3 {
            let (near, served) = (&near, &served);
            scope
                .spawn(move |_| {
                    while near.read(&mut [0]) == Ok(1) {
                        served.borrow_mut().push(reader);
                    }
                })
                .unwrap()
                .detach();
            cx.sleep(MOMENT).unwrap();
        }
        far.write_all(b"abc").and(far.shutdown(Shutdown::Write)).unwrap();
    });
    let mut served = served.into_inner();
    served.sort();
    assert_eq!(served, [0, 1, 2]);
}

fn a_reader_that_gives_up_passes_its_turn_on(cx: &Cx) {
    let (near, far) = pair(cx);
    cx.scope(|scope| {
        let [first, second, third] = [(); 3].map(|()| {
            let reader = scope.spawn(|_| near.read(&mut [0])).unwrap();
            cx.sleep(MOMENT).map(|()| reader).unwrap()
        });
        for reader in [second, first] {
            reader.cancel();
            assert_eq!(reader.join(cx).unwrap(), Err(Error::Cancelled));
        }
        far.write_all(b"x").unwrap();
        assert_eq!(third.join(cx).unwrap(), Ok(1));
    });
}

fn long_writes_do_not_interleave(cx: &Cx) {
    let (near, far) = pair(cx);
    let size = fill(cx, |piece| near.write(piece));
    far.read_exact(&mut vec![0; size]).unwrap();
    let mut received = vec![0; size * 4];
    cx.scope(|scope| {
        for (mark, near) in [(1, &near), (2, &near)] {
            scope.spawn(move |_| near.write_all(&vec![mark; size * 2]).unwrap()).unwrap().detach();
        }
        far.read_exact(&mut received).unwrap();
    });
    assert_eq!(received.chunk_by(u8::eq).count(), 2);
}

fn closing_fails_the_calls_that_wait_and_spares_the_next_socket(cx: &Cx) {
    let (listener, (near, _far)) = (listen(cx), pair(cx));
    fill(cx, |piece| near.write(piece));
    cx.scope(|scope| {
        let waiting = [
            scope.spawn(|_| near.read(&mut [0]).map(drop)).unwrap(),
            scope.spawn(|_| near.read(&mut [0]).map(drop)).unwrap(),
            scope.spawn(|_| near.write_all(&vec![0; 1 << 24])).unwrap(),
            scope.spawn(|_| listener.accept().map(drop)).unwrap(),
        ];
        cx.sleep(MOMENT).unwrap();
        near.close();
        listener.close();
        // These get the old numbers before the waiters have run.
        let (client, server) = pair(cx);
        client.write_all(b"x").and(server.write_all(b"y")).unwrap();
        for task in waiting {
            assert_eq!(task.join(cx).unwrap(), Err(Error::Closed));
        }
        assert_eq!((client.read(&mut [0]), server.read(&mut [0])), (Ok(1), Ok(1)));
    });
    assert_eq!((near.read(&mut [0]), near.local_addr()), (Err(Error::Closed), Err(Error::Closed)));
}

fn a_stale_id_fails(cx: &Cx) {
    let (sockets, address) = (cx.sockets().unwrap(), "127.0.0.1:0".parse().unwrap());
    let old = sockets.listen(cx, address, &Default::default()).unwrap();
    sockets.close(cx, old);
    let new = sockets.listen(cx, address, &Default::default()).unwrap();
    sockets.close(cx, old);
    assert_eq!(sockets.local_addr(cx, old), Err(Error::Closed));
    assert!(sockets.local_addr(cx, new).is_ok());
    sockets.close(cx, new);
}

fn a_half_close_leaves_the_other_direction_open(cx: &Cx) {
    let (client, server) = pair(cx);
    client.shutdown(Shutdown::Write).unwrap();
    assert_eq!((server.read(&mut [0]), server.read(&mut [0])), (Ok(0), Ok(0)));
    assert_eq!(client.write(b"x"), Err(Error::BrokenPipe));
    server.write_all(b"x").unwrap();
    assert_eq!(client.read(&mut [0]), Ok(1));
}

fn shutting_down_after_the_peer_has_reaches_it(cx: &Cx) {
    let (near, far) = pair(cx);
    far.shutdown(Shutdown::Write).unwrap();
    assert_eq!((near.read(&mut [0]), near.shutdown(Shutdown::Both)), (Ok(0), Ok(())));
    assert_eq!(far.read(&mut [0]), Ok(0));
}

fn shutting_down_wakes_a_reader(cx: &Cx) {
    let (near, _far) = pair(cx);
    cx.scope(|scope| {
        let reader = scope.spawn(|_| near.read(&mut [0])).unwrap();
        cx.sleep(MOMENT).and(near.shutdown(Shutdown::Read)).unwrap();
        assert_eq!(reader.join(cx).unwrap(), Ok(0));
    });
}

fn closing_with_unread_data_resets_the_peer(cx: &Cx) {
    let (client, server) = pair(cx);
    client.write_all(b"x").and(server.peek(&mut [0])).unwrap();
    drop(server);
    assert_eq!(client.read(&mut [0]), Err(Error::ConnectionReset));
    assert_eq!(client.write(b"x"), Err(Error::BrokenPipe));
}

fn timeouts_leave_a_socket_usable(cx: &Cx) {
    let (listener, (near, far)) = (listen(cx), pair(cx));
    assert_eq!(cx.timeout(MOMENT, || listener.accept()).unwrap_err(), Error::TimedOut);
    assert_eq!(near.set_read_timeout(Some(Duration::ZERO)), Err(Error::InvalidInput));
    near.set_read_timeout(Some(MOMENT)).unwrap();
    let start = cx.now();
    assert_eq!(
        (near.read(&mut [0]), near.read_timeout()),
        (Err(Error::TimedOut), Ok(Some(MOMENT)))
    );
    assert!(cx.now() - start >= MOMENT);
    near.set_read_timeout(None).and(far.write_all(b"x")).unwrap();
    assert_eq!(near.read(&mut [0]), Ok(1));
    near.set_write_timeout(Some(MOMENT)).unwrap();
    assert_eq!(near.write_all(&vec![0; 1 << 25]), Err(Error::TimedOut));
    let client = connect(cx, &listener);
    assert_eq!(Ok(listener.accept().unwrap().1), client.local_addr());
}

fn a_busy_task_starves_neither_a_sleeper_nor_a_reader(cx: &Cx) {
    let (always_ready, _) = pair(cx);
    let busy: [&dyn Fn(); 2] =
        [&|| cx.yield_now().unwrap(), &|| assert_eq!(always_ready.read(&mut [0]), Ok(0))];
    for busy in busy {
        let ((near, far), finished) = (pair(cx), Cell::new(false));
        cx.scope(|scope| {
            scope.spawn(|_| finished.set(near.read(&mut [0]) == Ok(1))).unwrap().detach();
            scope.spawn(|cx| cx.sleep(MOMENT).and(far.write_all(b"x"))).unwrap().detach();
            while !finished.get() {
                busy();
            }
        });
    }
}

fn a_dump_names_the_call_and_where_it_was_made(cx: &Cx) {
    let (near, _far) = pair(cx);
    let (reader, line) = (cx.spawn(move |_| near.read(&mut [0])).unwrap(), line!());
    cx.sleep(MOMENT).unwrap();
    let cokern::inspect::State::Suspended(wait) = reader.state() else { panic!("{reader:?}") };
    let place = wait.location.unwrap();
    assert_eq!((wait.operation, place.file(), place.line()), ("TcpStream::read", file!(), line));
}
