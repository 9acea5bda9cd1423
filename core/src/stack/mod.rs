//! Stacks: where they come from, and what guards them.
//!
//! A [`Stack`] is either *mapped* by cokern, with the `std` or `libc` feature, or *lent* by the
//! caller. A mapped stack has guard pages below it. A lent one needs a [`Guard`].

mod block;
mod flow;
mod guard;
mod header;
mod lent;
mod locals;
#[cfg(feature = "libc")]
pub(crate) mod mapped;
mod nesting;
mod options;
mod segment;
mod watch;

pub(crate) use block::Block;
pub use block::Stack;
pub(crate) use flow::Flow;
pub(crate) use guard::NotedGuard;
pub use guard::{Guard, Guarded, Unguarded};
use header::Origin;
pub(crate) use header::{Header, Role};
pub(crate) use lent::StoragePool;
pub use lent::TaskStorage;
#[cfg(all(feature = "libc", target_os = "linux"))]
#[doc(hidden)]
pub use mapped::exchange_fault_action;
#[cfg(feature = "libc")]
#[doc(hidden)]
pub use mapped::use_c_stacks;
#[cfg(feature = "libc")]
pub use mapped::use_plain_guards;
#[cfg(all(feature = "libc", unix))]
#[doc(hidden)]
pub use mapped::{Bounds, bounds_holding};
pub(crate) use options::{Options, stack_options};

/// The size of a mapped stack when none is asked for. Only the pages that are used take memory.
pub const DEFAULT_SIZE: usize = if usize::BITS < 64 { 64 << 10 } else { 256 << 10 };

/// The longest name of a task or a coroutine, in bytes.
pub const MAX_NAME: usize = 128;

#[cfg(not(bare_metal))]
pub(crate) const CACHE_LINE: usize = 64;

/// Whether the process has said that its stacks run C code.
#[cfg(not(bare_metal))]
#[inline]
pub(crate) fn runs_c() -> bool {
    core::cfg_select! {
        feature = "libc" => { mapped::c_stacks::are_in_use() }
        _ => { false }
    }
}
