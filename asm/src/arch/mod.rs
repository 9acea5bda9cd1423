//! One file per architecture, with the same items in each. `x86_64.rs` explains them in full.

#[cfg_attr(all(target_arch = "x86_64", not(windows)), path = "x86_64.rs")]
mod native;

pub(crate) use native::{DETACHED, first_frame, root_return_address, switch};
pub use native::{STACK_ALIGN, prefetch, stack_pointer};
