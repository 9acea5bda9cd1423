//! Builds `main.rs` where it can run: it uses epoll, and a port that the cores share.

#[cfg(target_os = "linux")]
include!("main.rs");

#[cfg(not(target_os = "linux"))]
fn main() -> Result<(), &'static str> {
    Err("this example needs Linux")
}

// Only so that rustfmt finds it.
#[cfg(false)]
mod main;
