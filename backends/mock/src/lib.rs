//! Testing code that runs on cokern: a scripted [`Poller`](cokern::Poller) with virtual time and,
//! with the default feature `std`, a deterministic `Simulation` of hosts and their network.

#![cfg_attr(not(feature = "std"), no_std)]
#![cfg_attr(docsrs, feature(doc_cfg))]

extern crate alloc;

pub mod conformance;
mod mock;
#[cfg(feature = "std")]
mod simulation;

pub use mock::Mock;
#[cfg(feature = "std")]
pub use simulation::{
    Cause, Faults, Host, Replay, ReplayError, Report, Schedule, Sim, Simulation, Step, Summary,
    Trace,
};
