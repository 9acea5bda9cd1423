//! UDP, as every backend has it.

use cokern::net::UdpSocket;
use cokern::{Cx, Error};

use crate::harness::MOMENT;

fn two(cx: &Cx, address: &str) -> [UdpSocket; 2] {
    [(); 2].map(|()| UdpSocket::bind(cx, address).unwrap())
}

suite! {
    portable datagrams_keep_their_bounds_and_name_their_sender,
    portable queued_datagrams_all_arrive_after_one_wake,
    portable closing_fails_a_waiting_receiver,
    like_linux a_refusal_reaches_a_waiting_receiver,
    like_linux an_ipv4_address_can_be_bound_in_ipv6_form,
    portable a_refusal_spares_a_socket_without_a_peer,
    portable options_reach_the_socket,
    real a_group_on_loopback_can_be_joined_and_left_once,
}

fn datagrams_keep_their_bounds_and_name_their_sender(cx: &Cx) {
    for address in ["127.0.0.1:0", "[::1]:0"] {
        let [a, b] = two(cx, address);
        let (from, mut buffer) = (a.local_addr().unwrap(), [0; 4]);
        for (sent, kept) in [("ab", 2), ("", 0), ("too long", 4), ("c", 1)] {
            assert_eq!(a.send_to(sent.as_bytes(), b.local_addr().unwrap()), Ok(sent.len()));
            assert_eq!(b.peek_from(&mut buffer), Ok((kept, from)));
            assert_eq!(b.recv_from(&mut buffer), Ok((kept, from)));
            assert_eq!(buffer[..kept], sent.as_bytes()[..kept]);
        }
        assert_eq!(cx.timeout(MOMENT, || b.recv(&mut buffer)), Err(Error::TimedOut));
    }
}

fn an_ipv4_address_can_be_bound_in_ipv6_form(cx: &Cx) {
    let [mapped, plain] =
        ["[::ffff:127.0.0.1]:0", "127.0.0.1:0"].map(|it| UdpSocket::bind(cx, it).unwrap());
    let address = mapped.local_addr().unwrap();
    assert_eq!(address.ip().to_string(), "::ffff:127.0.0.1");
    plain.send_to(b"a", ("127.0.0.1", address.port())).unwrap();
    let (_, sender) = mapped.recv_from(&mut [0]).unwrap();
    assert_eq!((sender.ip(), sender.port()), (address.ip(), plain.local_addr().unwrap().port()));
}

fn queued_datagrams_all_arrive_after_one_wake(cx: &Cx) {
    let [a, b] = two(cx, "127.0.0.1:0");
    a.connect(b.local_addr().unwrap()).unwrap();
    assert_eq!(a.peer_addr(), b.local_addr());
    cx.scope(|scope| {
        let receiver = scope.spawn(|_| [(); 3].map(|()| b.recv(&mut [0; 16]))).unwrap();
        cx.sleep(MOMENT).unwrap();
        assert_eq!([(); 3].map(|()| a.send(b"x")), [Ok(1); 3]);
        assert_eq!(receiver.join(cx).unwrap(), [Ok(1); 3]);
    });
}

fn closing_fails_a_waiting_receiver(cx: &Cx) {
    let [socket, _] = two(cx, "127.0.0.1:0");
    cx.scope(|scope| {
        let receiver = scope.spawn(|_| socket.recv(&mut [0])).unwrap();
        cx.sleep(MOMENT).unwrap();
        socket.close();
        assert_eq!(receiver.join(cx).unwrap(), Err(Error::Closed));
    });
}

fn a_refusal_reaches_a_waiting_receiver(cx: &Cx) {
    let [a, b] = two(cx, "127.0.0.1:0");
    // Connected to itself, `b` keeps its port but takes nothing from `a`.
    a.connect(b.local_addr().unwrap()).and(b.connect(b.local_addr().unwrap())).unwrap();
    cx.scope(|scope| {
        let receiver = scope.spawn(|_| a.recv(&mut [0])).unwrap();
        cx.sleep(MOMENT).and(a.send(b"x")).unwrap();
        assert_eq!(receiver.join(cx).unwrap(), Err(Error::ConnectionRefused));
    });
}

/// Windows reports one, which would end a server's loop whenever a client has gone.
fn a_refusal_spares_a_socket_without_a_peer(cx: &Cx) {
    let [server, gone] = two(cx, "127.0.0.1:0");
    let (own, address) = (server.local_addr().unwrap(), gone.local_addr().unwrap());
    drop(gone);
    server.send_to(b"reply", address).and(cx.sleep(MOMENT)).unwrap();
    server.send_to(b"next", own).unwrap();
    assert_eq!(server.recv_from(&mut [0; 8]), Ok((4, own)));
}

fn options_reach_the_socket(cx: &Cx) {
    for address in ["127.0.0.1:0", "[::1]:0"] {
        let [socket, _] = two(cx, address);
        socket.set_broadcast(true).and(socket.set_multicast_loop(false)).unwrap();
        socket.set_ttl(7).and(socket.set_multicast_ttl(9)).unwrap();
        assert_eq!((socket.broadcast(), socket.multicast_loop()), (Ok(true), Ok(false)));
        assert_eq!((socket.ttl(), socket.multicast_ttl()), (Ok(7), Ok(9)));
        assert_eq!(socket.set_ttl(256), Err(Error::InvalidInput));
    }
}

fn a_group_on_loopback_can_be_joined_and_left_once(cx: &Cx) {
    let [socket, _] = two(cx, "127.0.0.1:0");
    let (group, loopback) = ([239, 1, 2, 3].into(), [127, 0, 0, 1].into());
    socket.join_multicast_v4(&group, &loopback).unwrap();
    socket.leave_multicast_v4(&group, &loopback).unwrap();
    let again = socket.leave_multicast_v4(&group, &loopback).unwrap_err();
    assert!(again == Error::AddrNotAvailable || cfg!(windows), "{again:?}");
}
