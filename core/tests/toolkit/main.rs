//! Locks, channels, select, the pool and jobs, on the scripted poller.

mod channels;
mod locks;
mod support;
