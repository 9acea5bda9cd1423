//! pthread's and C11's locks, futexes, and the guards of C++ statics.
//!
//! The real lock is always the one that is taken, so threads and other processes can share it as
//! usual. A task never blocks in it: it tries the lock, parks in a table if that fails, and tries
//! again after an unlock. cokern's cancellation does not end these waits, since their callers expect
//! no such error.

// The layers, lowest first: a module imports only from those listed before it.
mod table;

pub(crate) mod waiting;

mod calls;

pub(crate) use calls::{abandon_robust_mutexes, as_c11, futex};
pub(crate) use table::forget_waiters;
