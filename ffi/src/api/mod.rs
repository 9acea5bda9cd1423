//! The exported functions. Their comments become those of `cokern.h`.
//!
//! They share one safety contract, which the header states: pointers are null or valid, and a
//! handle is not used after it has been freed.

#![allow(non_camel_case_types, unreachable_pub, clippy::missing_safety_doc)]

mod options;
mod poller;

mod kernel;

mod coroutine;
mod task;

#[cfg(target_os = "linux")]
mod channel;
#[cfg(target_os = "linux")]
mod job;
#[cfg(target_os = "linux")]
mod local;
#[cfg(target_os = "linux")]
mod lock;
#[cfg(target_os = "linux")]
mod pool;
#[cfg(target_os = "linux")]
mod socket;
