//! The tests, by subject.

mod adapters;
#[cfg(not(board = "microbit"))]
mod async_drivers;
mod critical;
#[cfg(not(board = "microbit"))]
mod embassy;
mod frames;
mod interrupts;
mod measuring;
mod net;
mod overflow;
#[cfg(not(board = "microbit"))]
mod poller;
mod switch;
mod tasks;
mod time;
mod toolkit;

use crate::harness::Test;

/// For tests that depend on the sizes of frames.
const fn if_optimised(tests: &'static [Test]) -> &'static [Test] {
    if cfg!(optimised) { tests } else { &[] }
}

pub const MODULES: &[&[Test]] = if cfg!(feature = "net") {
    &[
        net::TESTS,
        net::closing::TESTS,
        net::datagrams::TESTS,
        net::listeners::TESTS,
        if_optimised(net::overflow::TESTS),
        net::readiness::TESTS,
    ]
} else {
    &[
        switch::TESTS,
        time::TESTS,
        interrupts::TESTS,
        #[cfg(not(board = "microbit"))]
        poller::TESTS,
        critical::TESTS,
        overflow::TESTS,
        if_optimised(frames::TESTS),
        if_optimised(measuring::TESTS),
        tasks::TESTS,
        toolkit::TESTS,
        adapters::TESTS,
        #[cfg(not(board = "microbit"))]
        async_drivers::TESTS,
        #[cfg(not(board = "microbit"))]
        embassy::TESTS,
    ]
};
