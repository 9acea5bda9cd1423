//! The simulator, through its public API.

mod determinism;
mod failures;
mod network;
mod planted;
mod process;
mod replay;
mod search;
mod support;
