//! One socket suite for every backend, and what the two Linux backends owe besides.

#![allow(unsafe_code)]

#[macro_use]
mod harness;

// On the simulator too.
mod endings;
mod tcp;
mod udp;

mod conformance;
mod descriptors;
mod embedding;
mod files;
mod load;
mod local;
mod process;
mod stale_hint;
mod streams;
mod timing;
