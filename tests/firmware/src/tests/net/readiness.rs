//! `readable` and `writable` in a select, and the calls that do not wait.

use cokern::net::{Socket, TcpListener, TcpStream, UdpSocket};
use cokern::{Cx, Error, select};

use super::loopback::{BUFFER, run};
use super::{SECOND, at, pair};
use crate::harness::tests;

#[inline(never)]
fn is_readable(cx: &Cx, socket: &Socket) -> bool {
    let end = cx.now() + SECOND;
    select! { cx; () = readable(socket) => true, () = deadline(end) => false }.unwrap()
}

#[inline(never)]
fn is_writable(cx: &Cx, socket: &Socket) -> bool {
    let end = cx.now() + SECOND;
    select! { cx; () = writable(socket) => true, () = deadline(end) => false }.unwrap()
}

tests!(
    fn a_stream_is_readable_exactly_while_it_has_data_or_has_ended() {
        run::<2, 2>(|cx| {
            let (client, server) = pair(cx);
            // More than the buffer holds, so that its ring wraps.
            for _ in 0..BUFFER {
                assert_eq!(server.try_read(&mut [0]), Err(Error::WouldBlock));
                assert_eq!(client.try_write(b"ab"), Ok(2));
                for expected in *b"ab" {
                    let mut byte = [0];
                    assert!(is_readable(cx, server.as_ref()));
                    assert_eq!((server.try_read(&mut byte), byte), (Ok(1), [expected]));
                }
            }
            assert!(!is_readable(cx, server.as_ref()));
            drop(client);
            assert!(is_readable(cx, server.as_ref()));
            assert_eq!(server.try_read(&mut [0]), Ok(0));
        });
    }

    fn a_full_stream_is_writable_once_its_peer_reads() {
        run::<2, 2>(|cx| {
            let (client, server) = pair(cx);
            while is_writable(cx, client.as_ref()) {
                client.try_write(&[1; BUFFER]).unwrap();
            }
            assert_eq!(client.try_write(&[1]), Err(Error::WouldBlock));
            server.read_exact(&mut [0; BUFFER]).unwrap();
            assert!(is_writable(cx, client.as_ref()));
        });
    }

    fn closing_a_socket_ends_the_select_that_waits_on_it() {
        run::<2, 2>(|cx| {
            let (client, _server) = pair(cx);
            cx.scope(|scope| {
                scope.spawn(|cx| cx.sleep(SECOND / 2).map(|()| client.close())).unwrap().detach();
                assert!(is_readable(cx, client.as_ref()));
                assert_eq!(client.try_read(&mut [0]), Err(Error::Closed));
            });
        });
    }

    fn a_listener_is_readable_while_a_connection_waits() {
        run::<2, 2>(|cx| {
            let listener = TcpListener::bind(cx, at("0.0.0.0:80")).unwrap();
            assert_eq!(listener.try_accept().err(), Some(Error::WouldBlock));
            let _client = TcpStream::connect(cx, at("127.0.0.1:80")).unwrap();
            assert!(is_readable(cx, listener.as_ref()));
            let _server = listener.try_accept().unwrap();
            assert!(!is_readable(cx, listener.as_ref()));
        });
    }

    fn each_datagram_makes_its_socket_readable() {
        run::<0, 2>(|cx| {
            let address = at("127.0.0.1:53");
            let receiver = UdpSocket::bind(cx, address).unwrap();
            let sender = UdpSocket::bind(cx, at("127.0.0.1:0")).unwrap();
            for datagram in [&b"hi"[..], b""] {
                assert!(is_writable(cx, sender.as_ref()));
                assert_eq!(sender.try_send_to(datagram, address), Ok(datagram.len()));
            }
            for length in [2, 0] {
                assert!(is_readable(cx, receiver.as_ref()));
                assert_eq!(receiver.try_recv(&mut [0; 4]), Ok(length));
            }
            assert!(!is_readable(cx, receiver.as_ref()));
            assert_eq!(receiver.try_recv(&mut [0]), Err(Error::WouldBlock));
        });
    }
);
