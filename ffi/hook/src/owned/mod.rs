//! What a task owns because a thread would, and the mechanisms that keep each task's apart.

// The layers, lowest first: a module imports only from the groups listed before its own.
pub(crate) mod keys;
pub(crate) mod libc_state;
pub(crate) mod mask;

mod record;

pub(crate) mod mutexes;
pub(crate) mod residents;
mod stop;

pub(crate) mod exit;
pub(crate) mod handlers;

pub(crate) use record::{Hold, Owned, stack_position};
pub(crate) use stop::stop;
