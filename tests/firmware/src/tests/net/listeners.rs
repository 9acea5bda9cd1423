//! TCP listeners.

use cokern::Error;
use cokern::net::{TcpListener, TcpStream};
use portable_atomic::Ordering::Relaxed;

use super::loopback::{ETHERNET, LOSE_EVERY, run};
use super::{SECOND, at, pair};
use crate::harness::tests;

/// The client takes one of the two sockets, which leaves one for both listeners.
fn share_one_socket(cx: &cokern::Cx, targets: &[&str]) {
    let _first = TcpListener::bind(cx, at("0.0.0.0:80")).unwrap();
    let second = TcpListener::bind(cx, at("0.0.0.0:81")).unwrap();
    for target in targets {
        let client = TcpStream::connect(cx, at(target)).unwrap();
        assert_eq!(second.accept().map(|(_, peer)| peer), client.local_addr());
        drop(client);
        cx.sleep(SECOND).unwrap();
    }
}

tests!(
    fn the_last_idle_socket_serves_any_listener() {
        run::<2, 2>(|cx| share_one_socket(cx, &["127.0.0.1:81", "[::1]:81"]));
    }

    fn the_last_idle_socket_serves_any_listener_on_ethernet() {
        ETHERNET.store(true, Relaxed);
        run::<2, 2>(|cx| share_one_socket(cx, &["127.0.0.1:81"]));
    }

    #[cfg(not(board = "microbit"))]
    fn a_repeated_syn_leaves_its_connection_alone_when_an_earlier_socket_is_free() {
        run::<4, 4>(|cx| {
            let listener = TcpListener::bind(cx, at("0.0.0.0:81")).unwrap();
            let connect = || TcpStream::connect(cx, at("127.0.0.1:81")).unwrap();
            let earlier = (connect(), listener.accept().unwrap());
            super::loopback::KEEP_NEXT.store(true, Relaxed);
            let (client, server) = (connect(), listener.accept().unwrap().0);
            drop(earlier);
            cx.sleep(200 * SECOND).unwrap();
            super::loopback::repeat_kept();
            cx.sleep(SECOND).unwrap();
            client.write_all(b"x").unwrap();
            assert_eq!(cx.timeout(10 * SECOND, || server.read(&mut [0])), Ok(1));
        });
    }

    #[cfg(not(board = "microbit"))]
    fn with_slaac_no_timer_is_missed() {
        ETHERNET.store(true, Relaxed);
        super::loopback::SLAAC.store(true, Relaxed);
        run::<2, 2>(|cx| {
            cx.sleep(6 * SECOND).unwrap();
            assert_eq!(
                super::loopback::SENT.load(Relaxed),
                2,
                "it asks for a router every 4 seconds"
            );
            super::loopback::advertise_router();
            let (client, server) = pair(cx);
            LOSE_EVERY.store(1, Relaxed);
            client.write_all(b"x").unwrap();
            cx.sleep(SECOND / 100).unwrap();
            LOSE_EVERY.store(u32::MAX, Relaxed);
            assert_eq!(cx.timeout(10 * SECOND, || server.read(&mut [0])), Ok(1));
        });
    }

    fn connections_inherit_options_and_their_sockets_forget_them() {
        run::<2, 2>(|cx| {
            let listener = TcpListener::bind(cx, at("0.0.0.0:81")).unwrap();
            listener
                .set_nodelay(true)
                .and(listener.set_keepalive(true))
                .and(listener.set_ttl(3))
                .unwrap();
            assert_eq!((listener.set_ttl(0), listener.ttl()), (Err(Error::InvalidInput), Ok(3)));
            let options = |stream: &TcpStream| (stream.nodelay(), stream.keepalive(), stream.ttl());
            let client = TcpStream::connect(cx, at("127.0.0.1:81")).unwrap();
            let server = listener.accept().unwrap().0;
            assert!(options(&server) == (Ok(true), Ok(true), Ok(3)));
            LOSE_EVERY.store(1, Relaxed);
            assert_eq!(server.read(&mut [0]), Err(Error::ConnectionReset));
            LOSE_EVERY.store(u32::MAX, Relaxed);
            drop((listener, client, server));
            cx.sleep(SECOND).unwrap();
            assert!(options(&pair(cx).1) == (Ok(false), Ok(false), Ok(64)));
        });
    }
);
