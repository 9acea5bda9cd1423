//! A load with a new connection for each request.
//!
//! `wrk` cannot make it: it reconnects only when a reply says so, and leaves each connection in
//! `TIME_WAIT`. Those would use up the ports, and make each run depend on the ones before it. So
//! this client ends a connection with a reset, once it has the whole reply.

use std::io::{Read, Write};
use std::mem::MaybeUninit;
use std::net::{SocketAddr, TcpStream};
use std::os::fd::OwnedFd;
use std::time::Duration;

use anyhow::{Result, ensure};
use harness::Params;
use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};

use super::{REPLY_END, REPLY_START, REQUEST};

const PATIENCE: Timespec = Timespec { tv_sec: 30, tv_nsec: 0 };

/// Makes `operations` requests, `size` at a time, and checks each reply.
pub fn load(address: SocketAddr, Params { size, operations }: Params) -> Result<()> {
    let poller = epoll::create(CreateFlags::CLOEXEC)?;
    let open = |place| Connection::open(address, &poller, place).map(Some);
    let mut connections = (0..size.min(operations)).map(open).collect::<Result<Vec<_>>>()?;
    let mut events = vec![MaybeUninit::uninit(); connections.len()];
    let (mut opened, mut answered) = (connections.len() as u64, 0);
    while answered < operations {
        let (ready, _) = epoll::wait(&poller, &mut events[..], Some(&PATIENCE))?;
        ensure!(!ready.is_empty(), "the server stopped after {answered} replies");
        for event in ready {
            let place = &mut connections[event.data.u64() as usize];
            if let Some(connection) = place
                && connection.advance(event.flags)?
            {
                (*place, answered) = (None, answered + 1);
                if opened < operations {
                    (*place, opened) = (open(event.data.u64())?, opened + 1);
                }
            }
        }
    }
    Ok(())
}

struct Connection {
    stream: TcpStream,
    has_asked: bool,
    reply: Vec<u8>,
}

impl Connection {
    fn open(address: SocketAddr, poller: &OwnedFd, place: u64) -> Result<Self> {
        let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
        let socket = net::socket_with(AddressFamily::INET, SocketType::STREAM, flags, None)?;
        sockopt::set_socket_linger(&socket, Some(Duration::ZERO))?;
        match net::connect(&socket, &address) {
            Err(Errno::INPROGRESS) => {}
            outcome => outcome?,
        }
        let events = EventFlags::IN | EventFlags::OUT | EventFlags::ET;
        epoll::add(poller, &socket, EventData::new_u64(place), events)?;
        Ok(Self { stream: socket.into(), has_asked: false, reply: Vec::new() })
    }

    /// Acts on an event, and returns whether the reply is complete.
    fn advance(&mut self, events: EventFlags) -> Result<bool> {
        if !std::mem::replace(&mut self.has_asked, true) {
            self.stream.write_all(REQUEST)?;
        }
        if !events.contains(EventFlags::IN) {
            return Ok(false);
        }
        let mut buffer = [0; 1024];
        let length = self.stream.read(&mut buffer)?;
        ensure!(length > 0, "the server closed after `{}`", self.reply.escape_ascii());
        self.reply.extend_from_slice(&buffer[..length]);
        let is_complete = self.reply.ends_with(REPLY_END);
        ensure!(
            !is_complete || self.reply.starts_with(REPLY_START),
            "{}",
            self.reply.escape_ascii()
        );
        Ok(is_complete)
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    /// Loads a server that takes exactly `operations` connections, and gives each `reply`.
    fn load_server(params: Params, reply: &'static [u8]) -> Result<()> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let address = listener.local_addr()?;
        let server = std::thread::spawn(move || {
            for stream in listener.incoming().take(params.operations as usize) {
                let mut stream = stream.unwrap();
                stream.read_exact(&mut [0; REQUEST.len()]).unwrap();
                stream.write_all(reply).unwrap();
            }
        });
        let outcome = load(address, params);
        server.join().unwrap();
        outcome
    }

    #[test]
    fn each_request_has_a_connection() {
        load_server(Params { size: 4, operations: 50 }, harness::http::RESPONSE).unwrap();
    }

    #[test]
    fn a_wrong_or_missing_reply_fails() {
        for reply in [&b""[..], b"HTTP/1.1 500 No\r\n\r\nHello, world!"] {
            assert!(load_server(Params { size: 1, operations: 1 }, reply).is_err());
        }
    }
}
