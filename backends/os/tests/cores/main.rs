//! Helper threads, files, and everything that spans cores.

#[path = "../backend/mod.rs"]
mod backend;
mod broadcast;
mod channels;
mod draining;
mod files;
mod jobs;
#[cfg(linux_calls)]
mod linux;
mod locks;
mod pool;
mod select;
mod semaphore;
mod shutdown;
mod simulation;
mod stress;
mod support;
mod unblock;
mod wait_group;
mod watch;
mod watchdog;
