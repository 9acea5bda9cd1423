//! A time limit around tungstenite, whose error type knows nothing of cokern's.

use std::io;
use std::time::Duration;

use cokern::net::{TcpListener, TcpStream};
use cokern::{Cx, Error};
use cokern_os::FdExt;
use rustix::event::{PollFd, PollFlags, poll};
use tungstenite::error::ProtocolError::ResetWithoutClosingHandshake;
use tungstenite::protocol::Role;
use tungstenite::{Message, WebSocket};

const SHORT: Duration = Duration::from_millis(5);
const LONG: Duration = Duration::from_secs(600);

/// Runs `test` on each backend, with a WebSocket and the bare stream of its peer.
fn on_each_backend(test: fn(&Cx, WebSocket<TcpStream>, TcpStream)) {
    let connected = move |cx: &Cx| {
        let listener = TcpListener::bind(cx, "127.0.0.1:0").unwrap();
        let near = TcpStream::connect(cx, listener.local_addr().unwrap()).unwrap();
        let far = listener.accept().unwrap().0;
        test(cx, WebSocket::from_raw_socket(near, Role::Client, None), far);
    };
    cokern_polling::run(connected).unwrap();
    #[cfg(target_os = "linux")]
    cokern_epoll::run(connected).and_then(|()| cokern_uring::run(connected)).unwrap();
}

/// The frame of the text "hello", from a server.
const HELLO: &[u8] = b"\x81\x05hello";

fn is_cancellation(error: &tungstenite::Error) -> bool {
    matches!(error, tungstenite::Error::Io(error) if Error::from(error) == Error::Cancelled)
}

#[test]
fn an_expiry_in_the_middle_of_a_message_loses_none_of_it() {
    on_each_backend(|cx, mut socket, peer| {
        peer.write_all(&HELLO[..4]).unwrap();
        let elapsed = cx.time_limit(SHORT, || socket.read()).unwrap_err();
        assert!(is_cancellation(&elapsed.error));
        assert_eq!(io::Error::from(elapsed).kind(), io::ErrorKind::TimedOut);
        peer.write_all(&HELLO[4..]).unwrap();
        assert_eq!(cx.time_limit(LONG, || socket.read()).unwrap().unwrap(), Message::text("hello"));
    });
}

#[test]
fn the_sockets_own_timeout_is_no_expiry() {
    on_each_backend(|cx, mut socket, _peer| {
        socket.get_ref().set_read_timeout(Some(SHORT)).unwrap();
        let own = cx.time_limit(LONG, || socket.read()).unwrap();
        assert!(
            matches!(own, Err(tungstenite::Error::Io(e)) if e.kind() == io::ErrorKind::TimedOut)
        );
    });
}

/// Reads under a limit that has passed by the time the reader sees what `peer` did: either while it
/// was `parked`, or before it started.
fn read_late(
    cx: &Cx,
    socket: &mut WebSocket<TcpStream>,
    parked: bool,
    peer: impl FnOnce(),
) -> tungstenite::Result<Message> {
    let fd = socket.get_ref().try_clone_fd().unwrap();
    let act_and_hold_the_thread = || {
        peer();
        poll(&mut [PollFd::new(&fd, PollFlags::IN)], None).unwrap();
        std::thread::sleep(SHORT * 2);
        cx.now();
    };
    cx.scope(|scope| {
        let limit = if parked { SHORT } else { Duration::ZERO };
        // Unless it is joined, it starts when the reader parks.
        let other = scope.spawn(|_| act_and_hold_the_thread()).unwrap();
        if parked {
            other.detach()
        } else {
            other.join(cx).unwrap()
        }
        cx.time_limit(limit, || socket.read()).expect("what came in time is no expiry")
    })
}

#[test]
fn what_has_arrived_is_no_expiry_even_if_it_is_an_error() {
    fn test<const PARKED: bool>(cx: &Cx, mut socket: WebSocket<TcpStream>, peer: TcpStream) {
        let peer = peer.into_std().unwrap();
        let send = || io::Write::write_all(&mut &peer, HELLO).unwrap();
        assert_eq!(read_late(cx, &mut socket, PARKED, send).unwrap(), Message::text("hello"));
        let ended = read_late(cx, &mut socket, PARKED, || drop(peer));
        assert!(matches!(ended, Err(tungstenite::Error::Protocol(ResetWithoutClosingHandshake))));
    }
    on_each_backend(test::<true>);
    on_each_backend(test::<false>);
}

#[test]
fn each_limit_reports_only_its_own_expiry() {
    on_each_backend(|cx, mut socket, _peer| {
        let mut nested = |outer, inner| {
            let mut inner_expired = false;
            let outer = cx.time_limit(outer, || {
                let inner = cx.time_limit(inner, || socket.read());
                inner_expired = inner.is_err();
                inner.unwrap_or_else(|elapsed| Err(elapsed.error))
            });
            (outer.is_err(), inner_expired)
        };
        assert_eq!(nested(LONG, SHORT), (false, true));
        assert_eq!(nested(SHORT, LONG), (true, false));
        assert_eq!(nested(SHORT, SHORT), (true, false));

        let around = cx.timeout(SHORT, || match cx.time_limit(LONG, || socket.read())? {
            Err(tungstenite::Error::Io(error)) => Err::<(), _>(error),
            other => panic!("{other:?}"),
        });
        assert_eq!(around.unwrap_err().kind(), io::ErrorKind::TimedOut);
    });
}

#[test]
fn a_cancellation_is_no_expiry_except_under_a_shield() {
    on_each_backend(|cx, mut socket, _peer| {
        let reader = cx.spawn(move |cx| {
            for limit in [LONG, Duration::ZERO] {
                let own = cx.time_limit(limit, || socket.read()).unwrap();
                assert!(is_cancellation(&own.unwrap_err()));
            }
            assert!(cx.shield(|| cx.time_limit(SHORT, || socket.read())).is_err());
        });
        let reader = reader.unwrap();
        cx.yield_now().unwrap();
        reader.cancel();
        reader.join(cx).unwrap();
    });
}

#[test]
fn a_cancelled_writer_is_stopped_though_each_write_has_a_limit_of_its_own() {
    on_each_backend(|cx, mut socket, _peer| {
        let writer = cx.spawn(move |cx| {
            (0..1000).position(|_| cx.time_limit(LONG, || socket.send("".into())).unwrap().is_err())
        });
        let writer = writer.unwrap();
        writer.cancel();
        assert_eq!(writer.join(cx).unwrap(), Some(200));
    });
}
