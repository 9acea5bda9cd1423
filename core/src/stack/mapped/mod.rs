//! Stacks and control blocks in memory that cokern maps.
//!
//! Each file uses only those above it.
//!
//! ```text
//! sys         what differs by system: reserving, committing and discarding memory
//! c_stacks    whether the process runs C code on them
//! geometry    how stacks of one size are laid out
//! slab        one mapping, divided into places: a stack each, or a page of control blocks
//! slabs       all of them, with reservations
//! blocks      control blocks in such pages
//! aged        a list that knows what has lain unused
//! stack       one stack
//! overflow    the report of a fault in a guard
//! fault       the handler that catches it, for each system
//! pool        slabs and blocks under one lock, for the whole process
//! cache       what one kernel keeps for itself, and uses without a lock
//! ```
//!
//! The words for a stack, on its way to a task and back:
//!
//! ```text
//! free      in a slab; *dirty* if it still has the pages of its last use
//! reserved  free, but counted as some cache's, so that its slab stays
//! warm      out of its slab, in a cache, with its guard and its pages
//! promised  reserved or warm, and counted as that of a task that has not started; otherwise *spare*
//! bound     in use
//! ```

mod aged;
mod blocks;
pub(super) mod c_stacks;
mod cache;
mod fault;
mod geometry;
mod overflow;
mod pool;
mod slab;
mod slabs;
mod stack;
mod sys;

pub(super) use blocks::BlockSize;
pub(crate) use blocks::SMALLEST_BLOCK;
pub use c_stacks::use_c_stacks;
pub(crate) use cache::Cache;
#[cfg(target_os = "linux")]
pub use fault::exchange_fault_action;
#[cfg(linux)]
pub(crate) use pool::prepare_kernel;
pub(super) use pool::{release, take};
pub(super) use stack::MappedStack;
#[cfg(unix)]
pub use stack::{Bounds, bounds_holding};
pub(crate) use sys::Discards;
pub(super) use sys::page_size;
pub use sys::use_plain_guards;
#[cfg(windows)]
pub(super) use {overflow::abort_if_in_guard, sys::grow, sys::shrink};
