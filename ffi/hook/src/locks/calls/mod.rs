//! The interposed functions.

mod convert;

mod mutex;

mod condition;
mod others;
