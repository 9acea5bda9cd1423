//! pthread's and C11's locks.
//!
//! The real lock stays the only truth, so threads and other processes share it as ever. A task just
//! never blocks in it: it tries, and parks in a table of its own until it is worth trying again.
//! None of these waits can be cancelled, since their callers have no way to give up.

// The layers, lowest first: a module imports only from those listed before it.
mod state;

mod waiting;

mod calls;
