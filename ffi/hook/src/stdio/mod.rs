//! stdio's streams. On a pipe, a socket or a terminal, a task parks in the middle of `fgets` or
//! `printf`, and others must then stay out of that stream.

// The layers, lowest first: a module imports only from those listed before it.
mod holding;

mod tables;

mod calls;

pub(crate) use holding::{forget_holders, park, resume};
pub(crate) use tables::take_over_files;
