//! The kernel: control blocks, the sets that they wait in, and the loop that runs them.

#![allow(unsafe_code)]

// Plain data structures.
mod control_block;
mod pace;
mod ranked;
mod run_queue;
#[cfg(all(target_os = "none", target_pointer_width = "32"))]
mod sleep_list;
#[cfg(not(all(target_os = "none", target_pointer_width = "32")))]
mod sleep_set;
mod stacks;
mod wait_set;

// State, and the ways into it.
mod alerts;
mod cancel;
mod home;
mod hook;
mod inbox;
mod lifecycle;
mod parking;
mod policy;
mod port;
mod scheduler;
mod waker;

// What tasks call.
#[cfg(feature = "std")]
mod backtrace;
mod cx;
mod dump;
mod late_calls;
#[cfg(feature = "std")]
mod seat;
mod sources;
mod wait;
mod wait_queue;

// What the host calls.
mod builder;
mod driver;
mod handle;
#[cfg(feature = "std")]
mod probe;
#[cfg(feature = "std")]
mod rings;
mod shutdown;
#[cfg_attr(not(feature = "std"), path = "no_spans.rs")]
mod spans;
mod step;

pub(crate) use alerts::Alerts;
pub use builder::{KernelBuilder, KernelStorage};
pub(crate) use cancel::{Group, Member};
pub(crate) use control_block::{Status, TaskPtr};
pub use cx::Cx;
#[doc(hidden)]
pub use dump::Label;
pub use dump::{Counters, Dump, TaskReport, Tasks};
pub use handle::Kernel;
pub use policy::{Call, Policy, Priority};
#[cfg(feature = "std")]
#[doc(hidden)]
pub use probe::{Probe, Sample};
pub(crate) use ranked::Ranked;
#[cfg(feature = "std")]
#[doc(hidden)]
pub use seat::Seat;
pub use sources::Watcher;
pub use step::{Budget, Step};
pub use wait::Wait;
pub use wait_queue::WaitQueue;
pub(crate) use wait_queue::{Race, Slot, SlotQueue, Waiter};
pub(crate) use waker::TaskWaker;
#[cfg(fuzzing)]
pub use {sleep_set::model::check_sleep_set, wait_set::model::check_wait_set};

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(0xC0CE);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
