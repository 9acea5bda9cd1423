//! Locks, channels, select, the pool and jobs, on the scripted poller.

mod channels;
mod jobs;
mod locks;
mod pool;
mod select;
mod support;
