//! Testing code that runs on cokern: a scripted [`Poller`](cokern::Poller) with virtual time and,
//! with the default feature `std`, a deterministic `Simulation` of hosts, their network and their disks.
//!
//! ```
//! use std::time::Duration;
//! use cokern::{Instant, Kernel};
//!
//! const HOUR: Duration = Duration::from_secs(3600);
//! let mut kernel = Kernel::new(cokern_mock::Mock::new());
//! // The clock jumps ahead, so this takes no real time.
//! let task = kernel.spawn(|cx| cx.sleep(HOUR).map(|()| cx.now()))?;
//! assert_eq!(kernel.join(task)??, Instant::ZERO + HOUR);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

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
    Trace, fill_random,
};
#[cfg(feature = "std")]
#[doc(hidden)]
pub use simulation::{Guest, HostAccess, SocketObserver, SocketState};
