//! A scripted [`Poller`](cokern::Poller) with virtual time, for testing code that runs on cokern.

#![no_std]

extern crate alloc;
#[cfg(feature = "std")]
extern crate std;

pub mod conformance;
mod mock;

pub use mock::Mock;
