//! Builds C programs against the libraries that cargo has just made, and runs them.

#![cfg(all(target_os = "linux", target_env = "gnu"))]

mod api;
mod crowds;
mod differential;
mod opt_in;
mod program;
mod random;
mod refusals;
