//! The interposed functions.

mod convert;

mod futex;
mod mutex;

mod condition;
mod joins;
mod once;
mod rwlock;
mod semaphore;
mod spin;

pub(crate) use convert::as_c11;
pub(crate) use futex::futex;
pub(crate) use mutex::abandon_robust_mutexes;
