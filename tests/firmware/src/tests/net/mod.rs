//! TCP and UDP over smoltcp.

pub mod closing;
pub mod datagrams;
pub mod listeners;
mod loopback;
pub mod overflow;
pub mod readiness;
#[path = "../../../../../examples/echo/service.rs"]
mod service;

use core::net::SocketAddr;
use core::time::Duration;

use cokern::net::{Shutdown, TcpListener, TcpStream, UdpSocket};
use cokern::{Cx, Error};
use portable_atomic::Ordering::Relaxed;

use crate::harness::{MILLISECOND, tests};
use loopback::{BUFFER, LOSE_EVERY, SENT, run};

const SECOND: Duration = Duration::from_secs(1);

/// A string would do, but could be a host name, and looking that up takes a kilobyte of stack.
#[inline(never)]
fn at(address: &str) -> SocketAddr {
    address.parse().unwrap()
}

/// Sends `rounds` of 32 bytes through the `echo` example's own function, on three connections in turn.
fn echo(cx: &Cx, address: SocketAddr, rounds: u8) {
    let listener = TcpListener::bind(cx, address).unwrap();
    cx.scope(|scope| {
        let server =
            |_: &Cx| (0..3).try_for_each(|_| service::echo(&listener.accept()?.0, &mut [0; 24]));
        let server = scope.spawn(server).unwrap();
        for _ in 0..3 {
            let stream = TcpStream::connect(cx, listener.local_addr().unwrap()).unwrap();
            for round in 0..rounds {
                let (sent, mut echoed) = (core::array::from_fn(|n| round ^ n as u8), [0; 32]);
                stream.write_all(&sent).and_then(|()| stream.read_exact(&mut echoed)).unwrap();
                assert_eq!(echoed, sent);
            }
            stream.shutdown(Shutdown::Write).unwrap();
            assert_eq!(stream.read(&mut [0]), Ok(0));
            drop(stream);
            // Until the server's last packet is acknowledged, its socket cannot listen again.
            cx.sleep(Duration::from_secs(130)).unwrap();
        }
        assert_eq!(server.join(cx).unwrap(), Ok(()));
    });
}

#[inline(never)]
fn pair(cx: &Cx) -> (TcpStream, TcpStream) {
    let listener = TcpListener::bind(cx, at("0.0.0.0:80")).unwrap();
    let client = TcpStream::connect(cx, at("127.0.0.1:80")).unwrap();
    let server = accept_from(&listener, &client);
    (client, server)
}

/// Apart, so that its frame and `connect`'s are not on the micro:bit's small stack together.
#[inline(never)]
fn accept_from(listener: &TcpListener, client: &TcpStream) -> TcpStream {
    let (server, peer) = listener.accept().unwrap();
    assert_eq!(client.local_addr(), Ok(peer));
    server
}

/// Checks that, after a few seconds, nothing more is sent.
fn assert_falls_silent(cx: &Cx) {
    cx.sleep(5 * SECOND).unwrap();
    let sent = SENT.load(Relaxed);
    cx.sleep(10 * SECOND).unwrap();
    assert_eq!(SENT.load(Relaxed), sent);
}

tests!(
    fn the_echo_example_serves_ipv4() {
        run::<2, 2>(|cx| echo(cx, at("127.0.0.1:0"), 100));
    }

    fn the_echo_example_serves_ipv6() {
        run::<2, 2>(|cx| echo(cx, at("[::1]:7"), 10));
    }

    fn the_echo_example_loses_no_byte_when_packets_are_lost() {
        LOSE_EVERY.store(7, Relaxed);
        run::<2, 2>(|cx| echo(cx, at("127.0.0.1:7"), 10));
    }

    fn failures_name_their_cause_and_leak_no_socket() {
        run::<2, 2>(|cx| {
            for _ in 0..5 {
                assert_eq!(
                    TcpStream::connect(cx, at("127.0.0.1:1")).err(),
                    Some(Error::ConnectionRefused)
                );
                let silent = cx.timeout(MILLISECOND, || TcpStream::connect(cx, at("127.0.0.2:1")));
                assert_eq!(silent.err(), Some(Error::TimedOut));
            }
            assert_eq!(
                TcpStream::connect(cx, at("127.0.0.2:1")).err(),
                Some(Error::ConnectionTimedOut)
            );
            assert_eq!(
                TcpListener::bind(cx, at("127.0.0.2:1")).err(),
                Some(Error::AddrNotAvailable)
            );
            let _taken = (pair(cx), TcpListener::bind(cx, at("0.0.0.0:80")).unwrap());
            assert_eq!(TcpListener::bind(cx, at("127.0.0.1:80")).err(), Some(Error::AddrInUse));
            assert_eq!(TcpStream::connect(cx, at("127.0.0.1:80")).err(), Some(Error::Full));
        });
    }

    fn a_writer_waits_for_room_and_closing_on_unread_data_resets_it() {
        run::<2, 2>(|cx| {
            let (client, server) = pair(cx);
            let fill = || (0..100).try_for_each(|_| client.write(&[1; BUFFER]).map(drop));
            let blocked = cx.timeout(Duration::from_secs(300), fill);
            assert_eq!(blocked, Err(Error::TimedOut));
            drop(server);
            assert_eq!(client.write(&[1]), Err(Error::ConnectionReset));
        });
    }

    fn data_outlasts_a_long_idle_time_and_the_end_of_the_connection() {
        run::<2, 2>(|cx| {
            let (client, server) = pair(cx);
            cx.sleep(Duration::from_secs(300)).unwrap();
            client.shutdown(Shutdown::Write).unwrap();
            assert_eq!(
                (client.write(&[1]), server.read(&mut [0])),
                (Err(Error::BrokenPipe), Ok(0))
            );
            server.write_all(b"bye").unwrap();
            drop(server);
            cx.sleep(Duration::from_secs(30)).unwrap();
            let mut bytes = [0; 4];
            assert_eq!(
                (client.peek(&mut bytes), client.read(&mut bytes), &bytes),
                (Ok(3), Ok(3), b"bye\0")
            );
            assert_eq!((client.peek(&mut bytes), client.read(&mut bytes)), (Ok(0), Ok(0)));
        });
    }

    fn closing_a_socket_fails_the_read_that_waits_on_it() {
        run::<2, 2>(|cx| {
            let (client, _server) = pair(cx);
            cx.scope(|scope| {
                let reader = scope.spawn(|_| client.read(&mut [0])).unwrap();
                cx.sleep(MILLISECOND).unwrap();
                client.close();
                assert_eq!(reader.join(cx).unwrap(), Err(Error::Closed));
            });
        });
    }

    fn keep_alive_finds_a_vanished_peer() {
        run::<2, 2>(|cx| {
            let (client, _server) = pair(cx);
            client.set_keepalive(true).unwrap();
            let idle = cx.timeout(Duration::from_secs(400), || client.read(&mut [0]));
            assert_eq!((idle, client.keepalive()), (Err(Error::TimedOut), Ok(true)));
            LOSE_EVERY.store(1, Relaxed);
            assert_eq!(client.read(&mut [0]), Err(Error::ConnectionReset));
        });
    }

    fn datagrams_are_cut_to_fit_and_outlive_their_sender() {
        run::<0, 2>(|cx| {
            let receiver = UdpSocket::bind(cx, at("127.0.0.1:53")).unwrap();
            for (datagram, kept) in [(&b"hello"[..], 4), (b"", 0)] {
                let sender = UdpSocket::bind(cx, at("127.0.0.1:0")).unwrap();
                let from = sender.local_addr().unwrap();
                assert_eq!(
                    sender.send_to(&[0; BUFFER + 1], at("127.0.0.1:53")),
                    Err(Error::InvalidInput)
                );
                assert_eq!(sender.send_to(datagram, at("[::1]:53")), Err(Error::InvalidInput));
                assert_eq!(sender.send_to(datagram, at("127.0.0.1:53")), Ok(datagram.len()));
                drop(sender);
                let mut bytes = [0; 4];
                assert_eq!(receiver.recv_from(&mut bytes), Ok((kept, from)));
                assert_eq!(bytes[..kept], datagram[..kept]);
            }
        });
    }
);
