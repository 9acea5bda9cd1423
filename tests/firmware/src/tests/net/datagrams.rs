//! UDP.

use cokern::net::UdpSocket;
use cokern::{Cx, Error};
use portable_atomic::Ordering::Relaxed;

use super::loopback::{ETHERNET, JAMMED, MTU, run};
use super::{SECOND, assert_falls_silent, at};
use crate::harness::{MILLISECOND, tests};

/// A socket on every address, whose calls fail where they would hang.
#[inline(never)]
fn bind(cx: &Cx, port: u16) -> UdpSocket {
    let socket = UdpSocket::bind(cx, core::net::SocketAddr::from(([0; 4], port))).unwrap();
    socket.set_read_timeout(Some(10 * SECOND)).unwrap();
    socket.set_write_timeout(Some(10 * SECOND)).unwrap();
    socket
}

tests!(
    fn a_datagram_for_an_absent_neighbour_fails_and_those_received_are_kept() {
        ETHERNET.store(true, Relaxed);
        run::<0, 2>(|cx| {
            let (sender, receiver) = (bind(cx, 1), bind(cx, 2));
            for (lost, absent) in
                [(&b"lost"[..], "127.0.0.2:2"), (b"", "127.0.0.2:2"), (b"6", "[::2]:2")]
            {
                receiver.send_to(b"kept", at("127.0.0.1:1")).unwrap();
                let start = cx.now();
                assert!(sender.send_to(lost, at(absent)) == Err(Error::HostUnreachable));
                assert!(sender.send_to(b"x", at("127.0.0.1:2")) == Ok(1));
                assert!(receiver.recv(&mut [0; 4]) == Ok(1) && sender.recv(&mut [0; 4]) == Ok(4));
                assert!(cx.now() - start < 5 * SECOND);
            }
        });
    }

    fn a_send_that_times_out_says_so_and_never_leaves() {
        run::<0, 2>(|cx| {
            let (sender, receiver) = (bind(cx, 1), bind(cx, 2));
            for late in [&b"late"[..], b""] {
                receiver.send_to(b"kept", at("127.0.0.1:1")).unwrap();
                JAMMED.store(true, Relaxed);
                let sent = cx.timeout(MILLISECOND, || sender.send_to(late, at("127.0.0.1:2")));
                assert!(sent == Err(Error::TimedOut));
                JAMMED.store(false, Relaxed);
                assert!(receiver.recv(&mut [0]) == Err(Error::TimedOut));
                assert!(sender.recv(&mut [0; 4]) == Ok(4));
            }
        });
    }

    fn a_send_that_need_not_wait_succeeds_after_a_timeout() {
        run::<0, 2>(|cx| {
            let socket = bind(cx, 1);
            socket.send_to(b"", at("127.0.0.1:9")).unwrap();
            let sent = cx.timeout(MILLISECOND, || {
                assert!(cx.sleep(SECOND).is_err());
                socket.send_to(b"bye", at("127.0.0.1:1"))
            });
            assert!(sent == Ok(3) && socket.recv(&mut [0; 4]) == Ok(3));
        });
    }

    fn the_next_send_tells_of_an_empty_datagram_that_was_dropped_amid_other_traffic() {
        ETHERNET.store(true, Relaxed);
        run::<0, 2>(|cx| {
            let (sender, other) = (bind(cx, 1), bind(cx, 2));
            other.send_to(b"x", at("127.0.0.1:2")).unwrap();
            assert!(sender.try_send_to(b"", at("127.0.0.2:2")) == Ok(0));
            other.send_to(b"x", at("127.0.0.1:2")).unwrap();
            assert_falls_silent(cx);
            let send = || sender.send_to(b"x", at("127.0.0.1:2"));
            assert!(send() == Err(Error::HostUnreachable) && send() == Ok(1));
        });
    }

    fn sending_keeps_what_has_been_received() {
        run::<0, 2>(|cx| {
            let socket = bind(cx, 1);
            for datagram in [&b"x"[..], b""] {
                socket.send_to(datagram, at("127.0.0.1:1")).unwrap();
                cx.sleep(10 * SECOND).unwrap();
                assert_eq!(socket.recv(&mut [0]), Ok(datagram.len()));
            }
        });
    }

    fn the_last_socket_can_be_bound_again_straight_after_sending() {
        ETHERNET.store(true, Relaxed);
        run::<0, 2>(|cx| {
            let receiver = bind(cx, 2);
            for datagram in [&b"x"[..], b""] {
                bind(cx, 1).send_to(datagram, at("127.0.0.1:2")).unwrap();
                let _again = bind(cx, 1);
                assert_eq!(receiver.recv(&mut [0]), Ok(datagram.len()));
            }
        });
    }

    fn a_datagram_over_the_mtu_is_refused() {
        ETHERNET.store(true, Relaxed);
        run::<0, 2>(|cx| {
            static BYTES: [u8; MTU] = [0; MTU];
            let socket = bind(cx, 1);
            for (target, headers) in [("[ff02::1]:1", 14 + 40 + 8), ("127.0.0.1:1", 14 + 20 + 8)] {
                let (send, most) =
                    (|count| socket.send_to(&BYTES[..count], at(target)), MTU - headers);
                assert!(send(most + 1) == Err(Error::InvalidInput) && send(most) == Ok(most));
            }
            assert_eq!(socket.recv(&mut [0]), Ok(1));
        });
    }

    fn a_peer_with_a_scope_is_heard() {
        run::<0, 2>(|cx| {
            let (sender, receiver) = (bind(cx, 1), bind(cx, 2));
            receiver.connect(at("[::1%1]:1")).unwrap();
            sender.send_to(b"x", at("[::1]:2")).unwrap();
            assert_eq!(receiver.recv(&mut [0]), Ok(1));
        });
    }

    fn a_socket_can_be_set_to_broadcast() {
        run::<0, 2>(|cx| {
            for target in ["255.255.255.255:1", "127.255.255.255:1"] {
                let socket = bind(cx, 1);
                assert_eq!(socket.broadcast(), Ok(false));
                assert_eq!((socket.set_broadcast(true), socket.broadcast()), (Ok(()), Ok(true)));
                assert_eq!(
                    (socket.send_to(b"x", at(target)), socket.recv(&mut [0])),
                    (Ok(1), Ok(1))
                );
            }
        });
    }
);
