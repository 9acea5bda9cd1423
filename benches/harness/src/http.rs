//! The HTTP that the servers speak.
//!
//! A server binds the address it is given, prints `listening on IP:PORT`, and writes [`RESPONSE`]
//! once for each request. A request has no body, and it is the client that closes. Connections have
//! `TCP_NODELAY`, and the backlog is the longest that the system allows.

use std::io;
use std::net::SocketAddr;
use std::os::fd::AsFd;

pub const RESPONSE: &[u8] = b"HTTP/1.1 200 OK\r\nContent-Length: 13\r\n\r\nHello, world!";

/// The size of a connection's read buffer.
pub const BUFFER_BYTES: usize = 1024;

/// Sets a listener's backlog, where libraries' defaults differ, and `TCP_NODELAY`, which its
/// connections then inherit without a system call each.
pub fn configure(listener: impl AsFd) -> io::Result<()> {
    rustix::net::sockopt::set_tcp_nodelay(&listener, true)?;
    Ok(rustix::net::listen(&listener, i32::MAX)?)
}

/// Tells the driver where the server listens.
pub fn announce(address: SocketAddr) {
    println!("listening on {address}");
}

/// Finds the ends of requests in a connection's bytes, however reads divide them.
#[derive(Debug, Default)]
pub struct Requests {
    last_four: u32,
}

impl Requests {
    /// The number of requests that `bytes` complete.
    #[inline]
    pub fn completed_by(&mut self, bytes: &[u8]) -> usize {
        let ends_request = |byte: &&u8| {
            self.last_four = self.last_four << 8 | u32::from(**byte);
            self.last_four == u32::from_be_bytes(*b"\r\n\r\n")
        };
        bytes.iter().filter(ends_request).count()
    }
}

#[test]
fn requests_are_counted_wherever_a_read_ends() {
    let stream = b"GET / HTTP/1.1\r\nHost: a\r\n\r\n".repeat(2);
    for cut in 0..stream.len() {
        let mut requests = Requests::default();
        let (head, tail) = stream.split_at(cut);
        assert_eq!(requests.completed_by(head) + requests.completed_by(tail), 2);
    }
}
