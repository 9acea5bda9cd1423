//! The stack switch of the cokern coroutine kernel.
//!
//! Everything here is a raw, unchecked building block; programs want the `cokern` crate.
//!
//! A [`Context`] is a stopped flow of control. [`Context::prepare`] makes one that will start a
//! function on a fresh stack, and [`switch`] stops the running flow and continues another. Every
//! prepared context has a [`Parent`]: backtraces continue into it, and it gets control when the
//! function returns.
//!
//! There are switches for x86-64, x86, AArch64, 32-bit Arm, Cortex-M and RISC-V; on Windows, for
//! x86-64 alone. With the feature `libc`, any other Unix architecture uses `ucontext`;
//! `--cfg cokern_ucontext` forces that. On Linux, the features `asan`, `tsan` and `valgrind` tell those
//! tools about every stack and switch.
//!
//! ```
#![doc = include_str!("../examples/raw_switch.rs")]
//! ```

#![no_std]

mod arch;
mod context;
mod critical;

pub use arch::{STACK_ALIGN, STACK_OVERHEAD, prefetch, stack_pointer};
#[cfg(windows)]
pub use context::Growth;
pub use context::{Context, Entry, Parent, switch, switch_sharing, switch_siblings};
pub use critical::in_critical_section;
