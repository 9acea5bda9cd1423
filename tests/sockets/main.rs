//! One socket suite for every backend, and what the two Linux backends owe besides.

#![allow(unsafe_code)]

#[macro_use]
mod harness;

// On the simulator too.
mod draining;
mod endings;
mod giving_up;
mod readiness;
mod tcp;
mod thread_bound;
mod udp;

mod children;
mod conformance;
mod crowds;
mod descriptors;
mod embedding;
mod files;
mod lending;
mod like_std;
mod load;
mod local;
mod process;
mod scripts;
mod sharing;
mod stale_hint;
mod streams;
mod timing;
