//! Coroutines, stacks and the scheduler, on the scripted poller.

mod cancellation;
mod checkers;
mod coroutines;
mod growth;
mod hosting;
mod inspection;
mod locals;
mod panics;
mod scheduling;
mod scopes;
mod sources;
mod stacks;
#[path = "../support/mod.rs"]
mod support;
mod timers;
mod wakers;
