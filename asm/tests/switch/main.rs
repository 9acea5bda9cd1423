//! The switch, without the kernel.

#![allow(unsafe_code)]

mod backtrace;
mod fiber;
mod flow;
mod registers;
#[cfg(windows)]
mod windows;
