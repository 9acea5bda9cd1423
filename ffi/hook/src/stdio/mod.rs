//! stdio's streams. On a pipe, a socket or a terminal, a task parks in the middle of `fgets` or
//! `printf`. To glibc the stream's lock is then held by the thread, so we keep the other tasks out.

// The layers, lowest first: a module imports only from those listed before it.
mod holding;

mod tables;

mod calls;

pub(crate) use holding::{park, release_all, resume};
pub(crate) use tables::take_over_files;
