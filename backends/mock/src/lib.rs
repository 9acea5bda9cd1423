//! A scripted [`Poller`](cokern::Poller) with virtual time, for testing code that runs on cokern.

#![no_std]

extern crate alloc;

mod mock;

pub use mock::Mock;
