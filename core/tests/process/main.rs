//! What takes a process of its own: crashes, reports, limits, resident memory and allocation counts.

#![allow(unsafe_code)]

mod allocation;
#[cfg(unix)]
mod bounds;
#[cfg(linux)]
mod faults;
#[cfg(unix)]
mod forks;
#[cfg(target_os = "linux")]
mod limits;
#[cfg(target_os = "linux")]
mod linux;
mod memory;
mod overflow;
mod reports;
#[cfg(unix)]
mod signals;
mod support;
mod trimming;
#[cfg(windows)]
mod windows;
