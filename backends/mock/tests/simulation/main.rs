//! The simulator, through its public API.

mod clocks;
mod cores;
mod determinism;
mod disk;
mod failures;
mod hosts;
mod network;
mod order;
mod planted;
mod process;
mod replay;
mod reports;
mod search;
mod support;
mod systems;
