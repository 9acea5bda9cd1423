//! The stack switch of the cokern coroutine kernel.
//!
//! Everything here is a raw, unchecked building block; programs want the `cokern` crate.
//!
//! A [`Context`] is a stopped flow of control. [`Context::prepare`] makes one that will start a
//! function on a fresh stack, and [`switch`] stops the running flow and continues another. Every
//! prepared context has a [`Parent`]: backtraces continue into it, and it gets control when the
//! function returns.

#![no_std]

mod arch;
mod context;

pub use arch::{STACK_ALIGN, prefetch, stack_pointer};
pub use context::{Context, Entry, Parent, switch};
