//! The ways in which a connection ends or a datagram is refused, where a simulator most easily
//! departs from Linux.

use std::iter;

use cokern::net::{Shutdown, TcpStream, UdpSocket};
use cokern::{Cx, Error, Result};

use crate::harness::{MOMENT, connect, fill, listen, pair, read_after_reset};

suite! {
    portable closing_with_a_full_buffer_loses_nothing,
    like_linux a_reset_is_reported_once_and_leaves_no_peer,
    like_linux closing_under_a_blocked_writer_resets,
    like_linux data_that_came_before_a_reset_is_read_first,
    like_linux a_write_to_a_closed_peer_succeeds_once,
    portable closing_a_listener_resets_what_it_has_not_accepted,
    like_linux a_datagram_needs_a_target_and_has_a_limit,
    portable a_connected_udp_socket_hears_only_its_peer,
}

fn read(stream: &TcpStream) -> Result<usize> {
    stream.read(&mut [0])
}

/// How many bytes arrive, and how the stream then ends.
fn drain(stream: &TcpStream) -> (usize, Result<()>) {
    let (mut total, mut buffer) = (0, vec![0; 1 << 16]);
    loop {
        match stream.read(&mut buffer) {
            Ok(count @ 1..) => total += count,
            end => return (total, end.map(drop)),
        }
    }
}

fn closing_with_a_full_buffer_loses_nothing(cx: &Cx) {
    let (near, far) = pair(cx);
    let total = fill(cx, |piece| near.write(piece));
    drop(near);
    assert!(total > 0);
    assert_eq!(drain(&far), (total, Ok(())));
}

fn a_reset_is_reported_once_and_leaves_no_peer(cx: &Cx) {
    let (near, far) = pair(cx);
    far.set_reset_on_close(true).map(|()| far.close()).unwrap();
    assert_eq!([read(&near), read(&near)], [Err(Error::ConnectionReset), Ok(0)]);
    assert_eq!(near.peer_addr(), Err(Error::NotConnected));
    assert_eq!(near.shutdown(Shutdown::Both), Err(Error::NotConnected));
}

fn closing_under_a_blocked_writer_resets(cx: &Cx) {
    let (near, far) = pair(cx);
    fill(cx, |piece| near.write(piece));
    cx.spawn(move |cx| cx.sleep(MOMENT).map(|()| drop(far))).unwrap().detach();
    let error = iter::repeat_with(|| near.write(&[0; 4096])).find_map(Result::err);
    assert_eq!((error, near.write(b"x")), (Some(Error::ConnectionReset), Err(Error::BrokenPipe)));
}

fn data_that_came_before_a_reset_is_read_first(cx: &Cx) {
    let (near, far) = pair(cx);
    far.write_all(b"last words").and(far.set_reset_on_close(true)).unwrap();
    drop(far);
    cx.sleep(MOMENT).unwrap();
    assert_eq!(drain(&near), (10, Err(Error::ConnectionReset)));
}

fn a_write_to_a_closed_peer_succeeds_once(cx: &Cx) {
    let (near, _) = pair(cx);
    assert_eq!((read(&near), near.write(b"x")), (Ok(0), Ok(1)));
    while near.peer_addr().is_ok() {
        cx.sleep(MOMENT).unwrap();
    }
    assert_eq!((read(&near), near.write(b"x")), (Ok(0), Err(Error::BrokenPipe)));
}

fn closing_a_listener_resets_what_it_has_not_accepted(cx: &Cx) {
    let listener = listen(cx);
    let client = connect(cx, &listener);
    cx.sleep(MOMENT).map(|()| listener.close()).unwrap();
    assert_eq!(read(&client), read_after_reset(cx));
}

fn a_datagram_needs_a_target_and_has_a_limit(cx: &Cx) {
    let socket = UdpSocket::bind(cx, "127.0.0.1:0").unwrap();
    let own = socket.local_addr().unwrap();
    let no_target = socket.send(b"x");
    assert_eq!(socket.send_to(&vec![0; 65_507], own), Ok(65_507));
    let too_long = socket.send_to(&vec![0; 65_508], own);
    assert!(no_target.is_err() && too_long.is_err());
    #[cfg(unix)]
    assert_eq!(
        [no_target, too_long],
        [libc::EDESTADDRREQ, libc::EMSGSIZE].map(|code| Err(Error::Os(code)))
    );
    assert_eq!(UdpSocket::bind(cx, own).unwrap_err(), Error::AddrInUse);
}

fn a_connected_udp_socket_hears_only_its_peer(cx: &Cx) {
    let [socket, peer, stranger] = [(); 3].map(|()| UdpSocket::bind(cx, "127.0.0.1:0").unwrap());
    let target = socket.connect(peer.local_addr().unwrap()).and(socket.local_addr()).unwrap();
    stranger.send_to(b"no", target).and(peer.send_to(b"yes", target)).unwrap();
    assert_eq!(socket.recv(&mut [0; 8]), Ok(3));
}
