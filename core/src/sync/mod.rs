//! Ways for tasks to wait for each other, and for the world outside.

mod signal;

pub use signal::Signal;
