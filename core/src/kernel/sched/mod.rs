//! The scheduler. Only this folder sees its fields.

mod alerts;
mod cancel;
mod dump_text;
mod event_loop;
mod hook;
mod lifecycle;
mod listing;
mod memory;
mod parking;
mod poller;
#[cfg(feature = "std")]
mod probe;
#[cfg(feature = "std")]
mod rings;
mod scheduler;
mod sources;
#[cfg_attr(not(feature = "std"), path = "no_spans.rs")]
mod spans;
mod stacks;
mod step;

pub(crate) use alerts::Alerts;
pub use dump_text::Label;
pub(super) use listing::Listing;
pub use listing::{Counters, TaskReport};
pub(super) use memory::{Handle, KernelMemory};
#[cfg(feature = "std")]
pub use probe::{Probe, Sample};
pub(super) use scheduler::{Scheduler, Settings};
pub use step::{Budget, Step};
