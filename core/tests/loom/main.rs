//! Every interleaving of a kernel with the threads that wake it. `.ci/checks/loom` runs these.
//!
//! A lost wake shows as a deadlock, and a missing ordering as a race on a [`support::Letter`].

#![cfg(loom)]
#![allow(unsafe_code)]

mod signal;
mod support;
mod wakers;
