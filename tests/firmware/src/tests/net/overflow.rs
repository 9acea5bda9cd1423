//! The network's calls, on every size of stack. The tests' own frames are kept small.

use cokern::net::{TcpListener, TcpStream, UdpSocket};
use cokern::{Cx, Error};
use portable_atomic::Ordering::Relaxed;

use super::loopback::{ETHERNET, run};
use super::{accept_from, at};
use crate::harness::tests;
use crate::sweep::sweep;

#[inline(never)]
fn listen(cx: &Cx) -> TcpListener {
    TcpListener::bind(cx, at("[::1]:80")).unwrap()
}

#[inline(never)]
fn connect(cx: &Cx) -> TcpStream {
    TcpStream::connect(cx, at("[::1]:80")).unwrap()
}

#[inline(never)]
fn exchange(client: &TcpStream, server: &TcpStream) {
    let mut byte = [0];
    client.write_all(&[7]).and_then(|()| server.read_exact(&mut byte)).unwrap();
    assert!(byte == [7]);
}

fn stream(cx: &Cx) {
    let (listener, client) = (listen(cx), connect(cx));
    exchange(&client, &accept_from(&listener, &client));
}

#[inline(never)]
fn bind(cx: &Cx) -> UdpSocket {
    UdpSocket::bind(cx, at("127.0.0.1:53")).unwrap()
}

#[inline(never)]
fn send(socket: &UdpSocket) {
    assert!(socket.send_to(&[], at("127.0.0.1:53")) == Ok(0));
}

fn datagram(cx: &Cx) {
    let socket = bind(cx);
    send(&socket);
    assert!(socket.recv_from(&mut [0]).is_ok());
}

/// The deepest that smoltcp goes: it solicits the neighbour while it sends, and the datagram is then
/// dropped through an idle interface.
fn unanswered(cx: &Cx) {
    let socket = UdpSocket::bind(cx, at("[::1]:53")).unwrap();
    assert!(socket.send_to(&[1], at("[::1]:53")) == Err(Error::HostUnreachable));
}

tests!(
    fn no_frame_of_the_networks_task_jumps_the_guard_with_tcp() {
        sweep("network", || run::<2, 2>(stream));
    }

    fn nor_with_a_datagram_for_an_absent_neighbour() {
        ETHERNET.store(true, Relaxed);
        sweep("network", || run::<0, 2>(unanswered));
    }

    fn no_frame_of_a_streams_calls_jumps_the_guard() {
        sweep("main", || run::<2, 2>(stream));
    }

    fn no_frame_of_a_datagrams_calls_jumps_the_guard() {
        sweep("main", || run::<0, 2>(datagram));
    }
);
