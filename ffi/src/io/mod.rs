//! Blocking system calls that park instead, for the C API and the hook alike.
//!
//! Nothing here remembers a descriptor between calls, except as a guess that expires, and only
//! `connect` changes a descriptor's flags. All of it runs [inside](crate::context::inside) cokern,
//! where `libc`'s functions are the real ones.

// The layers, lowest first: a module imports only from those listed before it.
mod helper;
mod parked;

pub mod fork;

mod call;

mod operations;

pub use call::{Backoff, Call, Direction, KeptFds};
pub use operations::{
    accept, carries_descriptors, close_lingering, connect, message, note_accept, on_helper,
    receive, send, stream, total_length,
};
pub use parked::{closing, first_private_in, is_hidden, is_private, replacing};
pub use parked::{interrupt, is_interrupting, resume_interrupting, without_interrupting};
