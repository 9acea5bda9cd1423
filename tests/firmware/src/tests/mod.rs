//! The tests, by subject.

mod adapters;
mod critical;
mod interrupts;
mod net;
mod overflow;
mod switch;
mod tasks;
mod time;

pub const MODULES: &[&[crate::harness::Test]] = &[
    switch::TESTS,
    time::TESTS,
    interrupts::TESTS,
    critical::TESTS,
    overflow::TESTS,
    tasks::TESTS,
    adapters::TESTS,
    net::TESTS,
];
