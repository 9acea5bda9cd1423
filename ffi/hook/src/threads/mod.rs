//! The calls on what a thread owns, which act on the calling task.

mod cancellation;
mod keys;
mod processes;
mod settings;
