//! What concerns a whole process: signals, the helpers' limits, `fork`, memory and CPU time.

#![allow(unsafe_code)]

#[path = "../backend/mod.rs"]
mod backend;
#[cfg(windows)]
mod console;
mod helpers;
#[cfg(target_os = "linux")]
#[allow(dead_code)]
#[path = "../../../../core/tests/process/linux.rs"]
mod linux;
mod reports;
mod resources;
#[cfg(unix)]
mod signals;
#[allow(dead_code)]
#[path = "../../../../core/tests/process/support.rs"]
mod support;
