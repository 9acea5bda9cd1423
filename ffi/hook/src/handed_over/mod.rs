//! Waits that have no readiness event, so that a helper thread makes them.

// The layers, lowest first: a module imports only from those listed before it.
mod attempt;

mod children;
mod files;
mod messages;
mod resolver;

pub(crate) use children::close_pipe;
pub(crate) use files::{Owner, lock_file};
