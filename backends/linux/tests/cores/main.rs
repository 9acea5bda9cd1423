//! Helper threads, files, and everything that spans cores.

mod channels;
mod files;
mod jobs;
mod locks;
mod pool;
mod shutdown;
mod stress;
mod support;
mod unblock;
mod watchdog;
