//! Bugs between a client and a server.

use std::cell::Cell;
use std::rc::Rc;

use cokern::net::{TcpStream, UdpSocket};
use cokern::{Error, Result};
use cokern_mock::{Faults, Sim};

use crate::support::{alone, ask, byte, echo, ms, serve};

/// One write is taken to arrive as one read.
pub(super) fn short_read(sim: &Sim, fixed: bool) {
    sim.host("server", |cx| serve(cx, |_, stream| stream.write_all(b"PONG")));
    alone(sim, move |cx| {
        let (stream, mut reply) = (TcpStream::connect(cx, "server:1")?, [0; 4]);
        if fixed { stream.read_exact(&mut reply) } else { stream.read(&mut reply).map(drop) }?;
        assert_eq!(&reply, b"PONG");
        Ok(())
    });
}

/// The count that a write returns is ignored.
pub(super) fn short_write(sim: &Sim, fixed: bool) {
    sim.host("server", move |cx| {
        serve(
            cx,
            |_, stream| {
                if fixed { stream.write_all(b"PONG") } else { stream.write(b"PONG").map(drop) }
            },
        )
    });
    alone(sim, |cx| TcpStream::connect(cx, "server:1")?.read_exact(&mut [0; 4]));
}

/// The connection is used again after a timeout, so the late reply answers the next request.
pub(super) fn timeout_races_reply(sim: &Sim, fixed: bool) {
    sim.host("server", echo);
    alone(sim, move |cx| {
        let mut stream = TcpStream::connect(cx, "server:1")?;
        for request in 0..3 {
            match cx.timeout(ms(17), || ask(&stream, request)) {
                Ok(reply) => assert_eq!(reply, request),
                Err(_) if fixed => stream = TcpStream::connect(cx, "server:1")?,
                Err(_) => {}
            }
        }
        Ok(())
    });
}

/// A payment whose reply is late is made again.
pub(super) fn retry_not_idempotent(sim: &Sim, fixed: bool) {
    let payments = Rc::new(Cell::new(0));
    let (ledger, last_id) = (Rc::clone(&payments), Cell::new(None));
    sim.host("bank", move |cx| {
        serve(cx, |_, stream| {
            let id = Some(byte(stream)?);
            if last_id.replace(id) != id || !fixed {
                ledger.update(|count| count + 1);
            }
            stream.write_all(b"k")
        })
    });
    alone(sim, |cx| {
        let mut patience = ms(30);
        loop {
            match cx.timeout(patience, || ask(&TcpStream::connect(cx, "bank:1")?, 7)) {
                Err(Error::TimedOut) => patience *= 2,
                outcome => return outcome,
            }
        }
    });
    assert_eq!(payments.get(), 1);
}

/// What a host that applies one-byte updates to zero ends up with.
fn apply_datagrams(
    sim: &Sim,
    updates: &'static [u8],
    apply: impl Fn(u8, u8) -> u8 + 'static,
) -> u8 {
    let replica = sim.host("replica", move |cx| -> Result<u8> {
        let (socket, mut state, mut update) = (UdpSocket::bind(cx, "0.0.0.0:1")?, 0, [0]);
        while cx.timeout(ms(100), || socket.recv(&mut update)).is_ok() {
            state = apply(state, update[0]);
        }
        Ok(state)
    });
    alone(sim, move |cx| {
        let socket = UdpSocket::bind(cx, "0.0.0.0:0")?;
        updates.iter().try_for_each(|update| {
            socket.send_to(&[*update], "replica:1").and_then(|_| cx.sleep(ms(5)))
        })
    });
    sim.join(replica).unwrap()
}

/// The last version to arrive is taken to be the newest.
pub(super) fn reordered_datagrams(sim: &Sim, fixed: bool) {
    let keep = move |held: u8, version| if fixed { held.max(version) } else { version };
    assert_eq!(apply_datagrams(sim, &[1, 2, 3], keep), 3);
}

/// A vote that arrives twice is counted twice.
pub(super) fn duplicated_datagram(sim: &Sim, fixed: bool) {
    sim.set_faults(Faults::network());
    let count = move |votes, voter| if fixed { votes | voter } else { votes + voter };
    assert_eq!(apply_datagrams(sim, &[1, 4], count) & !5, 0);
}
