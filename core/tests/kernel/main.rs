//! Coroutines, stacks and the scheduler, on the scripted poller.

mod callbacks;
mod cancellation;
mod checkers;
mod coroutines;
mod draining;
mod embedding;
mod errors;
mod expiry;
mod growth;
mod inspection;
mod locals;
mod panics;
mod scheduling;
mod scopes;
mod shutdown;
mod sources;
mod stacks;
#[path = "../support/mod.rs"]
mod support;
mod timers;
mod wakers;
