//! Stacks and control blocks in memory that cokern maps.

mod blocks;
mod overflow;
mod pages;
mod pool;
mod slab;

pub(crate) use blocks::BLOCK_BYTES;
pub(crate) use pool::{any_warm, cool_all, release_block, take_block};
pub(super) use pool::{release, take};
pub(super) use slab::Slab;
