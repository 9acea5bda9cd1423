//! A load of a fixed number of requests over connections that are already open.
//!
//! `wrk` cannot make it: its run includes the connecting, which with thousands of connections is much
//! of the work, and it leaves each of them in `TIME_WAIT`.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use anyhow::{Result, ensure};
use harness::http::RESPONSE;
use rustix::net::sockopt;

use super::REQUEST;

const PATIENCE: Duration = Duration::from_secs(30);

/// How many connections are opened before their replies are awaited. It fits any usual backlog.
const OPENED_AT_ONCE: usize = 100;

/// Open connections with no request under way. A drop resets them.
pub struct Connections(Vec<TcpStream>);

impl Connections {
    /// Makes one request on each, so the server has set all of them up.
    pub fn open(address: SocketAddr, count: usize) -> Result<Self> {
        let mut streams = Vec::with_capacity(count);
        while streams.len() < count {
            let batch = (count - streams.len()).min(OPENED_AT_ONCE);
            let batch = Self((0..batch).map(|_| connect(address)).collect::<Result<_>>()?);
            batch.load(batch.0.len())?;
            streams.extend(batch.0);
        }
        Ok(Self(streams))
    }

    /// Goes round the connections with one request under way on each, and checks every reply.
    pub fn load(&self, requests: usize) -> Result<()> {
        let count = self.0.len();
        for (turn, mut stream) in self.0.iter().cycle().take(count + requests).enumerate() {
            if turn >= count {
                let mut reply = [0; RESPONSE.len()];
                stream.read_exact(&mut reply)?;
                ensure!(reply == RESPONSE, "{}", reply.escape_ascii());
            }
            if turn < requests {
                stream.write_all(REQUEST)?;
            }
        }
        Ok(())
    }
}

fn connect(address: SocketAddr) -> Result<TcpStream> {
    let stream = TcpStream::connect_timeout(&address, PATIENCE)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    sockopt::set_socket_linger(&stream, Some(Duration::ZERO))?;
    Ok(stream)
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;
    use std::thread;

    use super::*;

    /// Makes `requests` over three connections, and returns how many the server saw on each.
    fn load_server(requests: usize, reply: &'static [u8]) -> Result<Vec<usize>> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let address = listener.local_addr()?;
        let serve = move |mut stream: TcpStream| {
            let mut answer = || {
                stream.read_exact(&mut [0; REQUEST.len()]).and_then(|()| stream.write_all(reply))
            };
            (0..).take_while(|_| answer().is_ok()).count()
        };
        let acceptor = thread::spawn(move || {
            let streams = listener.incoming().take(3).map(Result::unwrap);
            Vec::from_iter(streams.map(|stream| thread::spawn(move || serve(stream))))
        });
        Connections::open(address, 3)?.load(requests)?;
        Ok(acceptor.join().unwrap().into_iter().map(|server| server.join().unwrap()).collect())
    }

    #[test]
    fn requests_are_spread_evenly_after_a_first_on_each() {
        assert_eq!(load_server(10, RESPONSE).unwrap(), [5, 4, 4]);
        assert_eq!(load_server(2, RESPONSE).unwrap(), [2, 2, 1]);
    }

    #[test]
    fn a_wrong_reply_fails() {
        assert!(load_server(1, &[b'x'; RESPONSE.len()]).is_err());
    }
}
