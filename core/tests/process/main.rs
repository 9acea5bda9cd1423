//! What takes a process of its own: crashes, reports, limits, resident memory and allocation counts.

#![allow(unsafe_code)]

mod allocation;
mod bounds;
mod faults;
mod forks;
mod limits;
mod memory;
mod overflow;
mod reports;
mod support;
mod trimming;
