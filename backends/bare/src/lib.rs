//! cokern on Cortex-M and 32-bit RISC-V microcontrollers, with no heap.
//!
//! [`Tickless`] is the poller. It keeps time with a [`timer`], and its sources are
//! [`interrupt`]s. A handler hands work to a task through a [`cokern::Signal`] or a [`Queue`]. Each
//! stack has a [`guard`].
//!
//! The program supplies start-up code and a `critical-section` implementation, and runs privileged:
//! on RISC-V, in machine mode.
//!
//! On a hosted target there is no poller, timer or guard. The rest builds there, and with the feature
//! `simulation` it runs in cokern's simulator, where a test plays the interrupts.
#![doc = include_str!("example.md")]
#![no_std]
// On a hosted target, some of the links above do not resolve.
#![cfg_attr(not(target_os = "none"), allow(rustdoc::broken_intra_doc_links))]

#[cfg(not(target_os = "none"))]
extern crate std;

#[cfg(target_os = "none")]
mod cpu;

#[cfg(target_os = "none")]
pub mod guard;
#[cfg(target_os = "none")]
pub mod timer;

#[cfg(target_os = "none")]
mod fired;
#[cfg(all(not(target_os = "none"), feature = "simulation"))]
pub mod simulation;
mod statics;

pub mod interrupt;
mod queue;
#[cfg(target_os = "none")]
mod tickless;

mod adapters;
#[cfg(feature = "smoltcp")]
pub mod net;

#[cfg(any(feature = "embedded-hal-async", feature = "embedded-io-async"))]
pub use adapters::Blocking;
#[cfg(feature = "embedded-hal")]
pub use adapters::Delay;
#[cfg(any(feature = "embedded-hal-async", feature = "embedded-io"))]
pub use adapters::ParkingError;
#[cfg(feature = "embedded-io")]
pub use adapters::{Parking, QueueReader};
pub use queue::Queue;
#[cfg(not(target_os = "none"))]
pub use statics::Afresh;
#[cfg(target_os = "none")]
pub use tickless::Tickless;
