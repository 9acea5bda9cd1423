//! pthread's and C11's locks.
//!
//! The real lock is always the one that is taken, so threads and other processes can share it as
//! usual. A task never blocks in it: it tries the lock, parks in a table if that fails, and tries
//! again after an unlock. These waits cannot be cancelled, since their callers expect no such
//! error.

// The layers, lowest first: a module imports only from those listed before it.
mod state;

mod waiting;

mod calls;
