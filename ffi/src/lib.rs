//! cokern's C API. `include/cokern.h` declares it, and `docs/c.md` is its manual.
//!
//! For Linux this builds everything. For a target with no operating system it builds kernels, tasks
//! and coroutines, in memory that the caller supplies.

#![cfg_attr(not(target_os = "linux"), no_std)]
#![allow(unsafe_code)]

// Each module uses only those above it. The hidden ones are public for `cokern-hook` alone.
#[doc(hidden)]
pub mod status;

#[doc(hidden)]
pub mod context;

#[cfg(target_os = "linux")]
#[doc(hidden)]
pub mod io;

#[cfg(not(target_os = "linux"))]
mod freestanding;

mod handle;

mod api;
