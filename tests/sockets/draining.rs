//! What a drain does to listeners and connections.

use std::time::Duration;

use cokern::net::{TcpListener, TcpStream};
use cokern::{Cx, Error, Result};
#[cfg(unix)]
use cokern_os::unix::{UnixListener, UnixStream};

use crate::harness::{MOMENT, PATIENCE, Scratch, bytes, connect, fill, listen, pair};

suite! {
    portable a_waiting_accept_ends_and_new_peers_are_refused,
    portable queued_connections_are_served,
    portable calls_that_do_not_wait_drain_too,
    portable idle_connections_end_and_a_request_in_flight_finishes,
    portable a_request_that_comes_as_the_drain_begins_is_read,
    portable a_timeout_around_an_interrupted_wait_still_holds,
    like_linux unread_input_does_not_cut_the_last_reply,
    portable outside_a_drain_a_graceful_close_waits_for_the_peer,
    unix a_unix_peer_that_has_left_is_still_accepted_and_read,
    unix unix_sockets_drain_too,
}

/// Ends before the harness's own limit.
const GRACE: Duration = Duration::from_secs(PATIENCE.as_secs() / 2);

/// Answers each request of two bytes with the same.
fn answer(stream: &TcpStream) -> Result<()> {
    let mut request = [0; 2];
    while stream.read_next_request(&mut request[..1])? > 0 {
        stream.read_exact(&mut request[1..])?;
        stream.write_all(&request)?;
    }
    stream.close_gracefully()
}

fn serve(cx: &Cx, listener: TcpListener) {
    let accept = move |cx: &Cx| {
        for stream in listener.incoming() {
            let stream = stream.unwrap();
            // So that the drain also has to end waits that have a timer.
            stream.set_read_timeout(Some(PATIENCE)).unwrap();
            cx.spawn(move |_| answer(&stream).unwrap()).unwrap().detach();
        }
    };
    cx.spawn(accept).unwrap().detach();
}

fn read_all(stream: &TcpStream) -> Vec<u8> {
    let mut all = Vec::new();
    std::io::Read::read_to_end(&mut &*stream, &mut all).unwrap();
    all
}

fn a_waiting_accept_ends_and_new_peers_are_refused(cx: &Cx) {
    let listener = listen(cx);
    let address = listener.local_addr().unwrap();
    let server = cx.spawn(move |_| (listener.accept().map(drop), listener)).unwrap();
    cx.sleep(MOMENT).unwrap();
    assert_eq!(cx.drain(GRACE).unwrap().cancelled, 0);
    let (accepted, _listener) = server.join(cx).unwrap();
    assert_eq!(accepted, Err(Error::Closed));
    assert_eq!(TcpStream::connect(cx, address).unwrap_err(), Error::ConnectionRefused);
}

fn queued_connections_are_served(cx: &Cx) {
    let listener = listen(cx);
    let clients = [(); 20].map(|()| connect(cx, &listener));
    clients.iter().for_each(|client| client.write_all(b"hi").unwrap());
    cx.begin_drain();
    serve(cx, listener);
    assert_eq!(cx.drain(GRACE).unwrap().cancelled, 0);
    clients.iter().for_each(|client| assert_eq!(read_all(client), b"hi"));
}

fn calls_that_do_not_wait_drain_too(cx: &Cx) {
    let listener = listen(cx);
    let (address, _client) = (listener.local_addr().unwrap(), connect(cx, &listener));
    cx.sleep(MOMENT).unwrap();
    cx.begin_drain();
    let (stream, _) = listener.try_accept().unwrap();
    stream.set_read_nonblocking(true);
    assert_eq!(stream.read_next_request(&mut [0]), Err(Error::WouldBlock));
    assert_eq!(listener.try_accept().unwrap_err(), Error::Closed);
    assert_eq!(TcpStream::connect(cx, address).unwrap_err(), Error::ConnectionRefused);
}

fn idle_connections_end_and_a_request_in_flight_finishes(cx: &Cx) {
    let listener = listen(cx);
    // The idle one stays open to the end, as in a client's pool.
    let (idle, slow) = (connect(cx, &listener), connect(cx, &listener));
    serve(cx, listener);
    slow.write_all(b"h").unwrap();
    cx.sleep(MOMENT).unwrap();
    let client = cx.spawn(move |cx| {
        cx.sleep(Duration::from_secs(1)).unwrap();
        slow.write_all(b"i").unwrap();
        read_all(&slow)
    });
    assert_eq!(cx.drain(GRACE).unwrap().cancelled, 0);
    assert_eq!(client.unwrap().join(cx).unwrap(), b"hi");
    assert_eq!(read_all(&idle), b"");
}

fn a_request_that_comes_as_the_drain_begins_is_read(cx: &Cx) {
    let (client, server) = pair(cx);
    let server = cx.spawn(move |_| answer(&server)).unwrap();
    cx.sleep(MOMENT).unwrap();
    cx.begin_drain();
    client.write_all(b"hi").unwrap();
    assert_eq!(read_all(&client), b"hi");
    assert_eq!(server.join(cx).unwrap(), Ok(()));
}

fn a_timeout_around_an_interrupted_wait_still_holds(cx: &Cx) {
    let (_client, server) = pair(cx);
    let limit = Duration::from_secs(2);
    let server = cx.spawn(move |cx| {
        let start = cx.now();
        let outcome = cx.timeout(limit, || {
            server.read_next_request(&mut [0])?;
            cx.sleep(Duration::MAX)
        });
        (outcome, cx.now() - start >= limit)
    });
    cx.sleep(MOMENT).unwrap();
    assert_eq!(cx.drain(GRACE).unwrap().cancelled, 0);
    assert_eq!(server.unwrap().join(cx).unwrap(), (Err(Error::TimedOut), true));
}

fn unread_input_does_not_cut_the_last_reply(cx: &Cx) {
    let (client, server) = pair(cx);
    client.write_all(b"pipelined").unwrap();
    let mut sent = 0;
    fill(cx, |_| server.write(&bytes(0, sent..sent + 4096)).inspect(|count| sent += count));
    cx.begin_drain();
    let server = cx.spawn(move |_| server.close_gracefully()).unwrap();
    // Long enough to count as idle, while most of the reply is still with the sender.
    cx.sleep(Duration::from_secs(1)).unwrap();
    client.write_all(b"more").unwrap();
    cx.sleep(MOMENT).unwrap();
    assert!(read_all(&client) == bytes(0, 0..sent));
    assert_eq!(server.join(cx).unwrap(), Ok(()));
}

fn outside_a_drain_a_graceful_close_waits_for_the_peer(cx: &Cx) {
    let (client, server) = pair(cx);
    assert_eq!(cx.timeout(MOMENT * 60, || server.close_gracefully()), Err(Error::TimedOut));
    assert_eq!(read_all(&client), b"");
    drop(client);
    assert_eq!(server.close_gracefully(), Ok(()));
    assert_eq!(server.read(&mut [0]), Err(Error::Closed));
}

#[cfg(unix)]
fn unix_sockets_drain_too(cx: &Cx) {
    let path = Scratch::new();
    let listener = UnixListener::bind(cx, &path.0).unwrap();
    let _client = UnixStream::connect(cx, &path.0).unwrap();
    let read = |stream: Result<UnixStream>| stream?.read_next_request(&mut [0]);
    let server = cx.spawn(move |_| Vec::from_iter(listener.incoming().map(read))).unwrap();
    cx.sleep(MOMENT).unwrap();
    assert_eq!(cx.drain(GRACE).unwrap().cancelled, 0);
    assert_eq!(server.join(cx).unwrap(), [Ok(0)]);
}

#[cfg(unix)]
fn a_unix_peer_that_has_left_is_still_accepted_and_read(cx: &Cx) {
    let path = Scratch::new();
    let listener = UnixListener::bind(cx, &path.0).unwrap();
    UnixStream::connect(cx, &path.0).unwrap().write_all(b"bye").unwrap();
    assert_eq!(std::io::read_to_string(listener.accept().unwrap().0).unwrap(), "bye");
}
