//! Small types that every layer uses.

pub(crate) mod atomic;
mod claim;
pub(crate) mod counted;
mod critical;
#[cfg(feature = "defmt")]
mod defmt;
pub(crate) mod depth;
mod elapsed;
mod error;
mod failure;
#[cfg(feature = "std")]
mod per_run;
mod probe;
mod rejected;
mod report;
mod shared;
#[cfg(feature = "std")]
mod simulated;
#[cfg(feature = "std")]
mod thread_bound;
mod time;
pub(crate) mod unwind;
pub(crate) mod usage;

pub(crate) use claim::Claim;
pub(crate) use critical::assert_may_switch;
pub use depth::note_stack_pointer;
pub use elapsed::Elapsed;
pub use error::{Error, Result};
pub use failure::{Deadlock, Failure, Panic};
#[cfg(feature = "std")]
pub use per_run::PerRun;
pub use probe::{LARGE_FRAME, check_probes_with, probe_stack};
pub use rejected::Rejected;
pub use report::report;
pub use shared::Shared;
pub(crate) use shared::shared_from_implementers;
#[cfg(feature = "std")]
pub use simulated::SimulatedRun;
#[cfg(feature = "std")]
pub(crate) use simulated::interrupt_point;
#[cfg(feature = "std")]
pub use simulated::set_interrupt_point;
#[cfg(feature = "std")]
pub use thread_bound::ThreadBound;
pub use time::Instant;
