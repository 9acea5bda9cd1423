//! cokern on Cortex-M and 32-bit RISC-V microcontrollers, with no heap.
//!
//! [`Tickless`] is the poller. It keeps time with a [`timer`], and its sources are
//! [`interrupt`]s. A handler hands work to a task through a [`cokern::Signal`] or a [`Queue`]. Each
//! stack has a [`guard`].
//!
//! The program supplies start-up code and a `critical-section` implementation, and runs privileged:
//! on RISC-V, in machine mode. On targets with an operating system this crate is empty.
#![doc = include_str!("example.md")]
#![no_std]
// On a hosted target the crate is empty, so the links above do not resolve.
#![cfg_attr(not(target_os = "none"), allow(rustdoc::broken_intra_doc_links))]
#![cfg(target_os = "none")]

mod cpu;

pub mod guard;
pub mod timer;

pub mod interrupt;
mod queue;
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
pub use tickless::Tickless;
