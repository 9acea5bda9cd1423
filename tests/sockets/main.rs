//! One socket suite for every backend and system. `harness::suite` says which test runs where.

#![allow(unsafe_code)]
// Each file has tests that only some systems run.
#![cfg_attr(not(target_os = "linux"), allow(dead_code, unused_imports))]

#[macro_use]
mod harness;

mod conformance;
mod draining;
mod endings;
mod files;
mod giving_up;
mod load;
#[cfg(unix)]
#[path = "../../examples/on_mio/poller.rs"]
mod on_mio;
mod readiness;
mod streams;
mod tcp;
mod thread_bound;
mod timing;
mod udp;

#[cfg(target_os = "linux")]
mod children;
#[cfg(target_os = "linux")]
mod crowds;
#[cfg(target_os = "linux")]
mod descriptors;
#[cfg(target_os = "linux")]
mod embedding;
#[cfg(target_os = "linux")]
mod lending;
#[cfg(target_os = "linux")]
mod like_std;
#[cfg(target_os = "linux")]
mod local;
#[cfg(target_os = "linux")]
mod process;
#[cfg(target_os = "linux")]
mod scripts;
#[cfg(target_os = "linux")]
mod sharing;
#[cfg(target_os = "linux")]
mod stale_hint;
