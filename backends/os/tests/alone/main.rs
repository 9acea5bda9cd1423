//! What concerns a whole process: signals, the helpers' limits, `fork`, memory and CPU time.

#![allow(unsafe_code)]

mod helpers;
mod reports;
mod resources;
mod signals;
#[allow(dead_code)]
#[path = "../../../../core/tests/process/support.rs"]
mod support;
