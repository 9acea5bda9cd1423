//! The scheduler. Only this folder sees its fields.

mod alerts;
mod cancel;
mod drain;
#[cfg(feature = "defmt")]
mod dump_defmt;
mod dump_text;
mod event_loop;
mod hook;
#[cfg(feature = "std")]
mod lending;
mod lifecycle;
mod listing;
#[cfg(feature = "std")]
mod lock_cycles;
mod memory;
mod parking;
mod picking;
mod poller;
mod scheduler;
mod sources;
#[cfg(feature = "std")]
mod spans;
mod stacks;
mod step;
#[cfg(feature = "libc")]
mod trimming;
#[cfg(feature = "libc")]
mod upkeep;
mod watch;

pub(crate) use alerts::Alerts;
pub use dump_text::Label;
#[cfg(feature = "std")]
pub use lending::{ReadyTask, SliceEnd};
pub use listing::{Counters, TaskReport, Tasks};
pub(super) use memory::{Handle, KernelMemory};
pub(super) use scheduler::{Scheduler, Settings};
pub use step::{Budget, Step};
