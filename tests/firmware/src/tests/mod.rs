//! The tests, by subject.

mod adapters;
#[cfg(not(board = "microbit"))]
mod async_drivers;
mod critical;
#[cfg(not(board = "microbit"))]
mod embassy;
mod interrupts;
mod net;
mod overflow;
#[cfg(not(board = "microbit"))]
mod poller;
mod switch;
mod tasks;
mod time;
mod toolkit;

pub const MODULES: &[&[crate::harness::Test]] = if cfg!(feature = "net") {
    &[
        net::TESTS,
        net::closing::TESTS,
        net::datagrams::TESTS,
        net::listeners::TESTS,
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
        tasks::TESTS,
        toolkit::TESTS,
        adapters::TESTS,
        #[cfg(not(board = "microbit"))]
        async_drivers::TESTS,
        #[cfg(not(board = "microbit"))]
        embassy::TESTS,
    ]
};
