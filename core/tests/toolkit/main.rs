//! Locks, channels, select, the pool, jobs and sockets, on the scripted poller.

mod allocation;
mod channels;
mod interruptions;
mod jobs;
mod kernels;
mod locks;
mod pool;
mod properties;
mod reentry;
mod select;
mod sockets;
#[path = "../support/mod.rs"]
mod support;
