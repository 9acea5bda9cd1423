//! The real pollers against the suite that users run on their own.

use std::collections::HashMap;
use std::io::{Read, Write};

use cokern::Poller;
use cokern::poller::{Interest, Source};
use cokern_mock::conformance::{Fixture, check};
use rustix::fd::AsRawFd;
use socket2::Socket;

/// Each source is one end of a pair, with nothing to read and no room to write.
struct Pairs<P> {
    poller: fn() -> P,
    ends: HashMap<Source, (Socket, Option<Socket>)>,
}

#[cfg(unix)]
fn pair() -> (Socket, Socket) {
    Socket::pair(socket2::Domain::UNIX, socket2::Type::STREAM, None).unwrap()
}

/// With small buffers, and a far end whose close is a hang-up.
#[cfg(windows)]
fn pair() -> (Socket, Socket) {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    socket2::SockRef::from(&listener).set_recv_buffer_size(4096).unwrap();
    let near = Socket::from(std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap());
    let far = Socket::from(listener.accept().unwrap().0);
    near.set_send_buffer_size(4096).and(far.set_linger(Some(std::time::Duration::ZERO))).unwrap();
    (near, far)
}

impl<P: Poller> Fixture for Pairs<P> {
    type Poller = P;

    fn poller(&mut self) -> P {
        self.ends.clear();
        (self.poller)()
    }

    fn open(&mut self, _: &mut P) -> Option<Source> {
        let (mut near, far) = pair();
        near.set_nonblocking(true).and(far.set_nonblocking(true)).unwrap();
        while near.write(&[0; 1 << 14]).is_ok() {}
        let source = Source(near.as_raw_fd() as _);
        self.ends.insert(source, (near, Some(far)));
        Some(source)
    }

    fn make_ready(&mut self, _: &mut P, source: Source, way: Interest) {
        let (near, far) = &self.ends[&source];
        let mut far = far.as_ref().unwrap();
        if way == Interest::READABLE {
            return far.write_all(b"x").unwrap();
        }
        // TCP may have more to deliver once there is room for it.
        while far.read(&mut [0; 1 << 14]).is_ok() || !has_room(near) {}
    }

    fn ways(&self) -> Interest {
        Interest::READABLE | Interest::WRITABLE
    }

    fn stays_ready(&self) -> bool {
        true
    }

    fn hang_up(&mut self, _: &mut P, source: Source) -> bool {
        self.ends.get_mut(&source).unwrap().1.take().is_some()
    }

    fn close(&mut self, _: &mut P, source: Source) -> bool {
        self.ends.remove(&source).is_some()
    }
}

fn has_room(socket: &Socket) -> bool {
    use rustix::event::{PollFd, PollFlags, Timespec, poll};
    poll(&mut [PollFd::new(socket, PollFlags::OUT)], Some(&Timespec::default())) == Ok(1)
}

suite! {
    real the_poller_keeps_the_contract(poller),
}

fn the_poller_keeps_the_contract<P: Poller>(poller: fn() -> P) {
    let summary = check(&mut Pairs { poller, ends: HashMap::new() }).unwrap();
    // The system cannot be made to refuse a watch on a descriptor that is still good.
    assert!(
        summary.left_out().eq(["a refused watch leaves the earlier one as it was"]),
        "{summary}"
    );
}

#[cfg(unix)]
#[test]
fn the_examples_poller_keeps_the_contract() {
    let test = || the_poller_keeps_the_contract(|| crate::on_mio::Mio::new().unwrap());
    crate::harness::alone(
        concat!(module_path!(), "::the_examples_poller_keeps_the_contract"),
        test,
    );
}
