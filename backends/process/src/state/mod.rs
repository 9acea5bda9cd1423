//! What a kernel would know of the program: its threads, descriptors, files, signals and timers.

pub(crate) mod activity;
pub(crate) mod descriptors;
pub(crate) mod epoll;
pub(crate) mod generated;
pub(crate) mod open_file;
pub(crate) mod output;
pub(crate) mod overlay;
pub(crate) mod process;
pub(crate) mod signals;
pub(crate) mod socket;
pub(crate) mod timer;
