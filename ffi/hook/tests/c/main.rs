//! Builds C programs against the libraries that cargo has just made, and runs them.

mod api;
mod crowds;
mod differential;
mod opt_in;
mod program;
mod random;
mod refusals;
