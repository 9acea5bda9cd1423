//! What nodes and clients send each other, one message to a datagram.

use std::net::SocketAddr;

use cokern::net::{UdpSocket, lookup_host};
use cokern::{Cx, Error, Instant, Result};
use serde::{Deserialize, Serialize};

/// A client's operation. It may arrive many times, and is applied once.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Request {
    pub(crate) client: u64,
    /// Each of a client's requests has a higher one.
    pub(crate) number: u64,
    /// `None` only reads.
    pub(crate) write: Option<u64>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub(crate) term: u64,
    /// With where to answer. A new leader begins with an entry that has none.
    pub(crate) request: Option<(Request, SocketAddr)>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Message {
    Request(Request),
    Answer { number: u64, value: u64 },
    Peer { from: usize, term: u64, call: Call },
}

/// A place in a log is given as the term of an entry, and the length up to and with that entry.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Call {
    Campaign {
        end: (u64, usize),
    },
    Vote,
    Append {
        after: (u64, usize),
        entries: Vec<Entry>,
        committed: usize,
    },
    /// The sender's log has the leader's first `length` entries.
    Appended {
        length: usize,
    },
    /// The leader should go back to `length`.
    Refused {
        length: usize,
    },
}

/// Raft copes with loss, so a datagram that cannot be sent is no error.
pub(crate) fn send(socket: &UdpSocket, message: &Message, to: SocketAddr) {
    _ = socket.send_to(&postcard::to_allocvec(message).expect("it has no map"), to);
}

/// The next message and its sender, or `None` at `deadline`.
pub(crate) fn receive(
    cx: &Cx,
    socket: &UdpSocket,
    deadline: Instant,
) -> Result<Option<(Message, SocketAddr)>> {
    let mut buffer = [0; 1_400];
    while cx.now() < deadline {
        let (length, from) = match cx.timeout(deadline - cx.now(), || socket.recv_from(&mut buffer))
        {
            Err(Error::TimedOut) => break,
            received => received?,
        };
        if let Ok(message) = postcard::from_bytes(&buffer[..length]) {
            return Ok(Some((message, from)));
        }
    }
    Ok(None)
}

pub(crate) fn resolve(cx: &Cx, nodes: &[String]) -> Result<Vec<SocketAddr>> {
    nodes.iter().map(|node| lookup_host(cx, node)?.next().ok_or(Error::HostNotFound)).collect()
}

pub(crate) fn random(cx: &Cx) -> Result<u64> {
    let mut bytes = [0; 8];
    cx.fill_random(&mut bytes).map(|()| u64::from_le_bytes(bytes))
}
