//! Programs in C and Rust as simulated hosts.

#![cfg(all(target_os = "linux", target_arch = "x86_64", target_env = "gnu"))]

mod containment;
mod endings;
mod hosts;
mod linux;
mod support;
