//! Bugs that need a partition or a crash.

use std::cell::Cell;
use std::rc::Rc;

use cokern::net::{TcpStream, UdpSocket};
use cokern::{Cx, Instant, Result};
use cokern_mock::{Faults, Sim};

use crate::support::{alone, ask, byte, echo, ms, serve};

/// The backup takes over when heartbeats stop, but a primary that is cut off goes on leading.
pub(super) fn split_brain(sim: &Sim, fixed: bool) {
    let lease = Rc::new(Cell::new(Instant::ZERO));
    let held = Rc::clone(&lease);
    sim.host("primary", move |cx| -> Result<()> {
        let socket = UdpSocket::bind(cx, "0.0.0.0:1")?;
        for beat in 0..=u8::MAX {
            let sent = cx.now();
            socket.send_to(&[beat], "backup:1")?;
            let mut reply = [0];
            let heard = cx.timeout(ms(25), || socket.recv(&mut reply)).is_ok() && reply == [beat];
            if heard || !fixed {
                held.set(sent + ms(90));
            }
            cx.sleep_until(sent + ms(30))?;
        }
        Ok(())
    });
    sim.host("backup", move |cx| -> Result<()> {
        let (socket, mut beat) = (UdpSocket::bind(cx, "0.0.0.0:1")?, [0]);
        socket.set_read_timeout(Some(ms(100)))?;
        while let Ok((_, primary)) = socket.recv_from(&mut beat) {
            socket.send_to(&beat, primary)?;
        }
        cx.checkpoint("take over")?;
        assert!(lease.get() < cx.now(), "two leaders");
        Ok(())
    });
    sim.sleep(ms(sim.random(0..100)));
    sim.partition("primary", "backup");
    sim.sleep(ms(sim.random(0..120)));
    sim.heal("primary", "backup");
    sim.sleep(ms(200));
}

/// A write is acknowledged while it is still on its way to the disk.
pub(super) fn acknowledged_before_durable(sim: &Sim, fixed: bool) {
    sim.set_faults(Faults::all());
    let disk = Rc::new(Cell::new(0));
    let theirs = Rc::clone(&disk);
    sim.server("store", move |cx| {
        serve(cx, |cx, stream| {
            let value = byte(stream)?;
            let save = || cx.sleep(ms(5)).map(|()| theirs.set(value));
            let acknowledge = || stream.write_all(b"k");
            if fixed {
                save().and_then(|()| acknowledge())
            } else {
                acknowledge().and_then(|()| save())
            }
        })
    });
    alone(sim, move |cx| {
        for value in 1..=10 {
            if TcpStream::connect(cx, "store:1").and_then(|stream| ask(&stream, value)).is_ok() {
                cx.sleep(ms(10))?;
                assert!(disk.get() >= value, "an acknowledged write is lost");
            }
        }
        Ok(())
    });
}

/// The client retries on a connection that is gone, and so never recovers.
pub(super) fn no_reconnect(sim: &Sim, fixed: bool) {
    sim.set_faults(Faults::all());
    sim.server("server", echo);
    let client = sim.host("client", move |cx: &Cx| -> Result<()> {
        let mut stream = TcpStream::connect(cx, "server:1");
        for request in 0..5 {
            while !stream.as_ref().is_ok_and(|stream| ask(stream, request).is_ok()) {
                cx.sleep(ms(500))?;
                if fixed {
                    stream = TcpStream::connect(cx, "server:1");
                }
            }
        }
        Ok(())
    });
    sim.sleep(ms(100));
    sim.stop_faults();
    sim.join_within(client, ms(2000)).unwrap();
}
