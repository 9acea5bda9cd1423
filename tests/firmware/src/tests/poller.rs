//! The poller's contract.

// By its source, since the crate that it is part of needs an allocator.
#[path = "../../../../backends/mock/src/conformance/mod.rs"]
#[allow(dead_code, unexpected_cfgs, unused_imports)]
mod conformance;

use cokern::poller::{Interest, Source};
use cokern_bare::interrupt;

use crate::board;
use crate::harness::{Poller, tests};

#[derive(Default)]
struct Interrupts {
    /// Each poller gets new ones, since an interrupt that has fired is remembered.
    last: u16,
    /// The watches that the poller has room for.
    room: u16,
}

impl conformance::Fixture for Interrupts {
    type Poller = Poller;

    fn poller(&mut self) -> Poller {
        self.room = 8;
        Poller::new(board::timer())
    }

    fn open(&mut self, _: &mut Poller) -> Option<Source> {
        self.room = self.room.checked_sub(1)?;
        self.last += 1;
        Some(interrupt::source(self.last))
    }

    fn make_ready(&mut self, _: &mut Poller, source: Source, _: Interest) {
        interrupt::fire(source.0 as u16);
    }
}

tests!(
    fn tickless_keeps_every_rule_that_applies_to_interrupts() {
        let summary = conformance::check(&mut Interrupts::default()).unwrap();
        // Those need a thread, or a source that stays ready, has two ways, fails or can be closed.
        assert!(summary.left_out().count() <= 6, "{summary}");
    }
);
