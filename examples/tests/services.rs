//! The services behind `echo` and `hello_http`, against plain blocking clients.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::thread;
use std::time::Duration;

use cokern::net::TcpListener;
use cokern_examples::server::{Service, serve};
use cokern_examples::{echo::echo, hello_http};

const GET: &str = "GET / HTTP/1.1\r\nHost: a\r\n\r\n";
const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 13\r\n\r\nHello, world!";
const LAST: &str =
    "HTTP/1.1 200 OK\r\nContent-Length: 13\r\nConnection: close\r\n\r\nHello, world!";
const KEPT: &str = "HTTP/1.1 200 OK\r\nContent-Length: 13\r\nConnection: keep-alive\r\n\r\n";

fn with_server(service: Service, client: impl FnOnce(SocketAddr) + Send + 'static) {
    let test = move |cx: &cokern::Cx| {
        let listener = TcpListener::bind(cx, "127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        cx.spawn(move |cx| serve(cx, &listener, service)).unwrap().detach();
        cokern_os::unblock(cx, move || client(address)).unwrap();
    };
    cokern_polling::run(test).unwrap();
}

/// Sends `request` in pieces of `piece` bytes, half-closes, and returns the whole answer.
fn exchange(address: SocketAddr, request: &[u8], piece: usize) -> Vec<u8> {
    let (mut stream, mut answer) = (&TcpStream::connect(address).unwrap(), Vec::new());
    stream.set_nodelay(true).and(stream.set_read_timeout(Some(Duration::from_secs(120)))).unwrap();
    thread::scope(|scope| {
        scope.spawn(move || {
            for piece in request.chunks(piece) {
                stream.write_all(piece).unwrap();
                thread::sleep(Duration::from_micros(50));
            }
            stream.shutdown(Shutdown::Write).unwrap();
        });
        stream.read_to_end(&mut answer).unwrap();
    });
    answer
}

fn assert_answers(cases: Vec<(String, String)>) {
    with_server(hello_http::converse, move |address| {
        for (request, expected) in &cases {
            for piece in [usize::MAX, 1 + request.len() / 200] {
                let answer = exchange(address, request.as_bytes(), piece);
                assert_eq!(&String::from_utf8_lossy(&answer), expected, "for {request:.200?}");
            }
        }
    });
}

/// A `GET`, since that is what could be mistaken for a request without a body.
fn request(headers: &str, body: &str) -> String {
    format!("GET / HTTP/1.1\r\nHost: a\r\n{headers}\r\n\r\n{body}")
}

#[test]
fn pipelined_requests_are_answered_in_order() {
    let head = GET.replace("GET", "HEAD");
    assert_answers(vec![
        (GET.repeat(5000), OK.repeat(5000)),
        (format!("{GET}{head}\r\n{GET}"), format!("{OK}{KEPT}{OK}")),
        (format!("{GET}GET / HT"), OK.into()),
        (GET.replace("GET", "DELETE") + GET, OK.repeat(2)),
    ]);
}

#[test]
fn a_connection_lasts_as_long_as_the_client_asks() {
    let old = "GET / HTTP/1.0\r\n";
    assert_answers(vec![
        (request("connection: TE, Close", &GET.repeat(5000)), LAST.into()),
        (format!("{old}\r\n{GET}"), LAST.into()),
        (format!("{old}Connection: keep-alive\r\n\r\n{GET}"), format!("{KEPT}Hello, world!{OK}")),
    ]);
}

#[test]
fn a_body_is_never_taken_for_a_request() {
    let (body, size) = (GET.repeat(1000), GET.len() * 1000);
    let chunks = format!("{size:x};a=b\r\n{body}\r\n1\r\nx\r\n0\r\nTrailer: a\r\n\r\n");
    let expectant = request("Expect: 100-continue\r\nContent-Length: 1", "x");
    assert_answers(vec![
        (request(&format!("Content-Length: {size}"), &body) + GET, OK.repeat(2)),
        (request("Transfer-Encoding: gzip, chunked", &chunks) + GET, OK.repeat(2)),
        (expectant, format!("HTTP/1.1 100 Continue\r\n\r\n{OK}")),
    ]);
}

#[test]
fn a_bad_request_is_refused_after_the_earlier_ones_are_answered() {
    let malformed = [
        "\0nonsense\r\n\r\n".into(),
        request("No colon", ""),
        request("A: \0", ""),
        request("Content-Length: +1", "x"),
        request("Content-Length: 99999999999999999999", ""),
        request("Content-Length: 1\r\nContent-Length: 2", "xx"),
        request("Content-Length: 5\r\nTransfer-Encoding: chunked", "0\r\n\r\n"),
        request("Transfer-Encoding: gzip", ""),
        request("Transfer-Encoding: chunked", "\r\n\r\n"),
        request("Transfer-Encoding: chunked", "1\r\nxx\r\n0\r\n\r\n"),
    ];
    let large =
        [request(&format!("A: {}", "a".repeat(9000)), ""), request(&"A: a\r\n".repeat(200), "")];
    let case = |request: String, status: &str| {
        let refusal =
            format!("HTTP/1.1 {status}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n");
        (format!("{GET}{request}{GET}"), format!("{OK}{refusal}"))
    };
    let malformed = malformed.map(|text| case(text, "400 Bad Request"));
    let large = large.map(|text| case(text, "431 Request Header Fields Too Large"));
    assert_answers(malformed.into_iter().chain(large).collect());
}

#[test]
fn echo_loses_no_byte_beside_clients_that_reset_or_never_read() {
    let service: Service = |_, stream| echo(stream, &mut [0; 4096]);
    with_server(service, |address| {
        let stuck = [(); 2].map(|()| {
            let mut stream = TcpStream::connect(address).unwrap();
            stream.set_write_timeout(Some(Duration::from_millis(100))).unwrap();
            while stream.write(&[0; 1 << 16]).is_ok() {}
            stream
        });
        // With unread data, this is a reset.
        let [_kept, reset] = stuck;
        drop(reset);
        let sent: Vec<_> = (0..1_000_000_u32).flat_map(u32::to_le_bytes).collect();
        assert!(exchange(address, &sent, 1 << 16) == sent);
    });
}
