//! The Linux pollers against the suite that users run on their own.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;

use cokern::poller::{Interest, Source};
use cokern_mock::conformance::{Fixture, check};

use crate::harness::LinuxPoller;

/// Each source is one end of a pair, with nothing to read and no room to write.
struct Pairs<P> {
    poller: fn() -> P,
    ends: HashMap<Source, (UnixStream, Option<UnixStream>)>,
}

impl<P: LinuxPoller> Fixture for Pairs<P> {
    type Poller = P;

    fn poller(&mut self) -> P {
        self.ends.clear();
        (self.poller)()
    }

    fn open(&mut self, _: &mut P) -> Option<Source> {
        let (mut near, far) = UnixStream::pair().unwrap();
        near.set_nonblocking(true).and(far.set_nonblocking(true)).unwrap();
        while near.write(&[0; 1 << 14]).is_ok() {}
        let source = Source(near.as_raw_fd() as u64);
        self.ends.insert(source, (near, Some(far)));
        Some(source)
    }

    fn make_ready(&mut self, _: &mut P, source: Source, way: Interest) {
        let mut far = self.ends[&source].1.as_ref().unwrap();
        match way {
            Interest::READABLE => far.write_all(b"x").unwrap(),
            _ => while far.read(&mut [0; 1 << 14]).is_ok() {},
        }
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

suite! {
    native the_poller_keeps_the_contract(poller),
}

fn the_poller_keeps_the_contract<P: LinuxPoller>(poller: fn() -> P) {
    let summary = check(&mut Pairs { poller, ends: HashMap::new() }).unwrap();
    // Linux cannot be made to refuse a watch on a descriptor that is still good.
    assert!(
        summary.left_out().eq(["a refused watch leaves the earlier one as it was"]),
        "{summary}"
    );
}
